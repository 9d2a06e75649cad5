// A convolution and its two gradients, by cuDNN. They differ in which of x, w and y is the result.
#include "core/streams.hpp"
#include "cuda/dnn.hpp"
#include "cuda/kernels.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

constexpr std::size_t max_workspace_bytes = std::size_t{1} << 30;

enum Role : std::uint8_t { x_role, w_role, y_role };

// Winograd's and Fourier's transforms lose digits, and spread a NaN to results that do not depend on it.
bool sums_directly(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
}
bool sums_directly(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 || algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}
bool sums_directly(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 || algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
}

struct Convolution {
  /// An algorithm is ranked with a math type, which it must then be run with. For float32, the default type
  /// means TF32 and the one that allows conversion means float16, so not every type will do.
  bool adopt(cudnnMathType_t ranked) const {
    const bool is_exact = math == CUDNN_FMA_MATH;
    if (ranked == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION || (is_exact && ranked == CUDNN_TENSOR_OP_MATH))
      return false;
    check(cudnnSetConvolutionMathType(window.get(), is_exact ? math : ranked));
    return true;
  }

  /// The best that cuDNN knows, among those that sum directly and give the same bits in each run.
  template <class Performance, class First, class Second, class Result>
  bool choose_with(cudnnHandle_t handle,
                   cudnnStatus_t (*rank)(cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t, Result,
                                         int, int*, Performance*),
                   cudnnStatus_t (*measure)(cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t,
                                            Result, decltype(Performance::algo), std::size_t*),
                   First first, Second second, Result output) {
    std::array<Performance, 16> ranked{};
    int count = 0;
    if (rank(handle, first, second, window.get(), output, ranked.size(), &count, ranked.data()) !=
        CUDNN_STATUS_SUCCESS)
      return false;
    return std::ranges::any_of(std::span(ranked).first(count), [&](const Performance& candidate) {
      algorithm = candidate.algo;
      return candidate.status == CUDNN_STATUS_SUCCESS && candidate.determinism == CUDNN_DETERMINISTIC &&
             sums_directly(candidate.algo) && adopt(candidate.mathType) &&
             measure(handle, first, second, window.get(), output, candidate.algo, &workspace_bytes) ==
                 CUDNN_STATUS_SUCCESS &&
             workspace_bytes <= max_workspace_bytes;
    });
  }

  bool choose(cudnnHandle_t handle) {
    check(cudnnSetConvolutionMathType(window.get(), math));
    switch (result) {
      case y_role:
        return choose_with(handle, cudnnGetConvolutionForwardAlgorithm_v7,
                           cudnnGetConvolutionForwardWorkspaceSize, x.get(), w.get(), y.get());
      case x_role:
        return choose_with(handle, cudnnGetConvolutionBackwardDataAlgorithm_v7,
                           cudnnGetConvolutionBackwardDataWorkspaceSize, w.get(), y.get(), x.get());
      default:
        return choose_with(handle, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                           cudnnGetConvolutionBackwardFilterWorkspaceSize, x.get(), y.get(), w.get());
    }
  }

  cudnnStatus_t call(cudnnHandle_t handle, void* x_at, void* w_at, void* y_at, void* workspace) const {
    const void* one = factor(true, dtype);
    const void* zero = factor(false, dtype);
    switch (result) {
      case y_role:
        return cudnnConvolutionForward(handle, one, x.get(), x_at, w.get(), w_at, window.get(),
                                       static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), workspace,
                                       workspace_bytes, zero, y.get(), y_at);
      case x_role:
        return cudnnConvolutionBackwardData(handle, one, w.get(), w_at, y.get(), y_at, window.get(),
                                            static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm), workspace,
                                            workspace_bytes, zero, x.get(), x_at);
      default:
        return cudnnConvolutionBackwardFilter(handle, one, x.get(), x_at, y.get(), y_at, window.get(),
                                              static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm),
                                              workspace, workspace_bytes, zero, w.get(), w_at);
    }
  }

  void operator()(const KernelArgs& args) const {
    GpuStream& stream = GpuStream::of(args);
    if (result != x_role) stream.launch(padding_calls, args);
    const auto aligned = [&](Role role) {
      return Aligned(stream, pointers[role].in(args), bytes[role], role == result);
    };
    const std::array at{aligned(x_role), aligned(w_role), aligned(y_role)};
    check(call(stream.dnn(), at[x_role].get(), at[w_role].get(), at[y_role].get(),
               (Pointer::scratch() + padded_bytes).in(args)));
    at[result].deliver();
    if (result == x_role) stream.launch(padding_calls, args);
  }

  Role result;
  DType dtype;
  std::array<Pointer, 3> pointers;
  std::array<std::int64_t, 3> bytes{};
  TensorDescriptor x{};
  std::shared_ptr<cudnnFilterStruct> w{};
  TensorDescriptor y{};
  std::shared_ptr<cudnnConvolutionStruct> window{};
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
  int algorithm = 0;
  std::size_t workspace_bytes = 0;
  /// Where the padding is uneven, x is in the scratch memory, and these copy it in or out.
  KernelCalls padding_calls{};
  std::int64_t padded_bytes = 0;
};

/// Has the convolution work on a padded x in the scratch memory, and returns that.
Operand pad_in_scratch(Gpu& gpu, const Operand& x, const DnnWindow& window, const Ints& order,
                       Convolution& convolution) {
  Operand padded = x;
  for (std::size_t i = 0; i < window.before.size(); ++i)
    padded.sizes[2 + i] += window.before[i] + window.after[i];
  padded.require_order(order);
  const std::int64_t size = size_of(x.dtype);
  Pointer inside = Pointer::scratch();
  for (std::size_t i = 0; i < window.before.size(); ++i)
    inside = inside + window.before[i] * padded.strides[2 + i] * size;
  const Pointer own = std::exchange(convolution.pointers[x_role], Pointer::scratch());
  convolution.padding_calls =
      convolution.result == x_role
          ? KernelCalls{copy_call(gpu, x.sizes, size, inside, padded.strides, own, x.strides)}
          : in_turn({zero_call(gpu, Pointer::scratch(), padded.count(), size),
                     copy_call(gpu, x.sizes, size, own, x.strides, inside, padded.strides)});
  convolution.padded_bytes = round_up(bytes_in(padded), Gpu::alignment);
  return padded;
}

std::shared_ptr<cudnnConvolutionStruct> describe_window(const DnnWindow& window,
                                                        const KernelRequest& request) {
  const DType dtype = request.outputs[0].dtype;
  auto descriptor = owned(cudnnDestroyConvolutionDescriptor, cudnnCreateConvolutionDescriptor);
  check(cudnnSetConvolutionNdDescriptor(descriptor.get(), static_cast<int>(window.pads.size()),
                                        window.pads.data(), window.strides.data(), window.dilations.data(),
                                        CUDNN_CROSS_CORRELATION, dnn_type(promote(dtype, DType::float32))));
  check(cudnnSetConvolutionGroupCount(descriptor.get(), static_cast<int>(request.attribute(attr::groups))));
  return descriptor;
}

Prepared library_convolution(KernelRequest& request) {
  const op::Id id = request.op().id;
  const Pointer first = Pointer::input(0);
  const Pointer second = Pointer::input(1);
  const Pointer output = Pointer::output();
  const DType dtype = request.outputs[0].dtype;
  Convolution convolution = id == op::conv             ? Convolution{y_role, dtype, {first, second, output}}
                            : id == op::conv_transpose ? Convolution{x_role, dtype, {output, second, first}}
                                                       : Convolution{w_role, dtype, {first, output, second}};
  const std::size_t rank = request.inputs[0].sizes.size();
  if (rank > 5 || request.inputs[0].sizes[0] > max_library_batch) return std::nullopt;

  // Tensor cores want the channels last, and cuDNN's other kernels want them first.
  const bool is_channels_last =
      rank <= 4 && (size_of(dtype) == 2 || (dtype == DType::float32 && request.allow_tf32));
  const Ints order = order_with_last(rank, is_channels_last ? Ints{1} : Ints());
  const DnnWindow window = dnn_window(Window(request));
  std::array<DnnTensor, 3> tensors;
  for (const Role role : {x_role, w_role, y_role}) {
    Operand& own =
        role == convolution.result ? request.outputs[0] : request.inputs[convolution.pointers[role].index];
    own.require_order(order);
    const Operand used = role == x_role && window.needs_padded_copy()
                             ? pad_in_scratch(Gpu::of(request), own, window, order, convolution)
                             : own;
    const std::optional<DnnTensor> tensor = dnn_tensor(used.sizes, is_channels_last);
    if (!tensor) return std::nullopt;
    tensors[role] = *tensor;
    convolution.bytes[role] = bytes_in(used);
  }
  convolution.x = describe(tensors[x_role], dtype);
  convolution.y = describe(tensors[y_role], dtype);
  convolution.w = owned(cudnnDestroyFilterDescriptor, cudnnCreateFilterDescriptor);
  const DnnInts& filter = tensors[w_role].sizes;
  check(cudnnSetFilterNdDescriptor(convolution.w.get(), dnn_type(dtype),
                                   is_channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
                                   static_cast<int>(filter.size()), filter.data()));
  convolution.window = describe_window(window, request);
  convolution.math = size_of(dtype) == 2                              ? CUDNN_TENSOR_OP_MATH
                     : dtype == DType::float32 && !request.allow_tf32 ? CUDNN_FMA_MATH
                                                                      : CUDNN_DEFAULT_MATH;

  const BorrowedStream stream(request.device);
  if (!convolution.choose(static_cast<GpuStream&>(*stream).dnn())) return std::nullopt;
  return Kernel{
      .run = convolution,
      .scratch_bytes = convolution.padded_bytes + static_cast<std::int64_t>(convolution.workspace_bytes),
      .launch = Launch::replayable};
}

}  // namespace

Prepared prepare_convolution(KernelRequest& request) {
  Prepared kernel = library_convolution(request);
  return kernel ? kernel : direct_convolution(request);
}

}  // namespace engine::cuda
