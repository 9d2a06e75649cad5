// cuDNN's average pooling and batch norm.
#include "cuda/dnn.hpp"

#include "cuda/kernels.hpp"

namespace engine::cuda {

using namespace detail;

cudnnDataType_t dnn_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return CUDNN_DATA_HALF;
    case DType::bfloat16: return CUDNN_DATA_BFLOAT16;
    case DType::float32: return CUDNN_DATA_FLOAT;
    default: return CUDNN_DATA_DOUBLE;
  }
}

TensorDescriptor describe(const DnnTensor& tensor, DType dtype) {
  TensorDescriptor descriptor = owned(cudnnDestroyTensorDescriptor, cudnnCreateTensorDescriptor);
  check(cudnnSetTensorNdDescriptor(descriptor.get(), dnn_type(dtype), static_cast<int>(tensor.sizes.size()),
                                   tensor.sizes.data(), tensor.strides.data()));
  return descriptor;
}

namespace {

/// Its manual does not list bfloat16 for these calls.
bool is_ordinary(const Operand& x) {
  return is_floating(x.dtype) && x.dtype != DType::bfloat16 &&
         std::max(x.sizes[0], x.sizes[1]) <= max_library_batch && x.count() <= INT32_MAX;
}

}  // namespace

Prepared prepare_library_pooling(KernelRequest& request) {
  const op::Id id = request.op().id;
  const Operand& x = request.inputs[0];
  const Operand& y = request.outputs[0];
  const Window window(request);
  // cuDNN's maximum has other rules for NaN and infinity.
  if (id != op::avg_pool || !is_ordinary(x) || !is_ordinary(y) || !is_dnn_pooling(window))
    return std::nullopt;
  const bool is_channels_last = x.sizes[1] > 1 && x.strides[1] == 1;
  const DnnWindow dnn = dnn_window(window);
  const cudnnPoolingMode_t mode = request.attribute(attr::count_padding)
                                      ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                      : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
  const auto pooling = owned(cudnnDestroyPoolingDescriptor, cudnnCreatePoolingDescriptor);
  check(cudnnSetPoolingNdDescriptor(pooling.get(), mode, CUDNN_PROPAGATE_NAN,
                                    static_cast<int>(dnn.kernel.size()), dnn.kernel.data(), dnn.pads.data(),
                                    dnn.strides.data()));
  const TensorDescriptor from = describe(*dnn_tensor(x.sizes, is_channels_last), x.dtype);
  const TensorDescriptor to = describe(*dnn_tensor(y.sizes, is_channels_last), x.dtype);
  const auto run = [pooling, from, to, dtype = x.dtype, x_bytes = bytes_in(x),
                    y_bytes = bytes_in(y)](const KernelArgs& args) {
    GpuStream& stream = GpuStream::of(args);
    const Aligned input(stream, args.inputs[0], x_bytes);
    const Aligned output(stream, args.outputs[0], y_bytes, true);
    check(cudnnPoolingForward(stream.dnn(), pooling.get(), factor(true, dtype), from.get(), input.get(),
                              factor(false, dtype), to.get(), output.get()));
    output.deliver();
  };
  return Kernel{.run = run, .launch = Launch::replayable};
}

/// Only eager and unoptimised calls come here: in a graph it becomes a part of an elementwise chain.
Prepared prepare_batch_norm(KernelRequest& request) {
  const Operand& x = request.inputs[0];
  const DType real = promote(x.dtype, DType::float32);
  const double epsilon = request.attribute(attr::epsilon);
  if (!is_ordinary(x) || !(epsilon >= CUDNN_BN_MIN_EPSILON) ||
      std::ranges::count(std::span(request.inputs).subspan(1), real, &Operand::dtype) < 4)
    return std::nullopt;
  for (Operand& input : request.inputs) input.require_contiguous();
  const std::int64_t channels = x.sizes[1];
  const TensorDescriptor images =
      describe(*dnn_tensor({x.sizes[0], channels, x.count() / x.sizes[0] / channels, 1}, false), x.dtype);
  const TensorDescriptor statistics = describe(*dnn_tensor({1, channels, 1, 1}, false), real);
  const auto run = [=, bytes = bytes_in(x)](const KernelArgs& args) {
    GpuStream& stream = GpuStream::of(args);
    const auto input = [&](std::size_t i) {
      return Aligned(stream, args.inputs[i], i == 0 ? bytes : channels * size_of(real));
    };
    const Aligned output(stream, args.outputs[0], bytes, true);
    check(cudnnBatchNormalizationForwardInference(
        stream.dnn(), CUDNN_BATCHNORM_SPATIAL, factor(true, real), factor(false, real), images.get(),
        input(0).get(), images.get(), output.get(), statistics.get(), input(1).get(), input(2).get(),
        input(3).get(), input(4).get(), epsilon));
    output.deliver();
  };
  return Kernel{.run = run, .launch = Launch::replayable};
}

}  // namespace engine::cuda
