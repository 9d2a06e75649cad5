// Products by cuBLASLt, with a bias and an addend in the same call. Its activations are not used: its GELU is
// the approximate one, and it does not promise that its ReLU passes NaN on.
#include "cuda/arguments.hpp"
#include "cuda/kernels.hpp"
#include "cuda/stream.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

/// With more calls than this, copying a factor into one batch is cheaper.
constexpr std::int64_t max_calls = 4;

/// The inputs that are added to the product.
struct Epilogue {
  std::optional<std::size_t> bias;
  std::optional<std::size_t> addend;
};

std::optional<Epilogue> epilogue_of(const KernelRequest& request) {
  const Operand& result = request.outputs[0];
  Epilogue epilogue;
  for (std::size_t i = 1; i < request.steps.size(); ++i) {
    const Step& step = request.steps[i];
    if (step.op->id != op::add) return std::nullopt;
    const auto [term, sum] = std::minmax(step.inputs[0], step.inputs[1]);
    if (sum != request.inputs.size() + i - 1 || term >= request.inputs.size()) return std::nullopt;
    const Operand& added = request.inputs[term];
    const bool is_bias = request.inputs[1].sizes.size() > 1 && !added.sizes.empty() &&
                         added.sizes.back() == result.sizes.back() && added.count() == result.sizes.back();
    std::optional<std::size_t>& role = is_bias && !epilogue.bias ? epilogue.bias : epilogue.addend;
    if (role || !same_layout(added.sizes, added.strides, contiguous_strides(added.sizes)))
      return std::nullopt;
    if (&role == &epilogue.addend && added.count() != result.count()) return std::nullopt;
    role = term;
  }
  return epilogue;
}

/// Asks for as few copies of the factors as will do.
std::optional<Gemm> arrange(KernelRequest& request) {
  const std::array given{request.inputs[0].strides, request.inputs[1].strides};
  std::optional<Gemm> gemm;
  for (const unsigned copied : {0U, 1U, 2U, 3U}) {
    for (const unsigned side : {0U, 1U}) {
      request.inputs[side].strides =
          (copied >> side & 1U) != 0 ? contiguous_strides(request.inputs[side].sizes) : given[side];
    }
    gemm = gemm_for(MatmulLayout(request));
    if (gemm && product(gemm->call_sizes) <= max_calls) break;
  }
  return gemm;
}

cudaDataType_t blas_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return CUDA_R_16F;
    case DType::bfloat16: return CUDA_R_16BF;
    case DType::float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

struct Addresses {
  const void *first, *second, *bias, *addend;
  void* result;
};

struct Product {
  /// What one call needs. It lives on the stack, since threads share the kernel and the bias's address is
  /// part of it.
  struct Call {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t first, second, result;
    cublasLtMatmulHeuristicResult_t choice;
  };

  void describe(const BlasMatrix& matrix, std::int64_t batches, cublasLtMatrixLayout_t layout) const {
    check(cublasLtMatrixLayoutInit(layout, blas_type(dtype), matrix.rows, matrix.columns, matrix.leading));
    if (batches == 1) return;
    const auto count = static_cast<std::int32_t>(batches);
    check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count));
    check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                           &matrix.batch_stride, sizeof matrix.batch_stride));
  }

  void describe_operation(const void* bias, cublasLtMatmulDesc_t operation) const {
    const bool is_double = dtype == DType::float64;
    check(cublasLtMatmulDescInit(operation,
                                 is_double   ? CUBLAS_COMPUTE_64F
                                 : uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                             : CUBLAS_COMPUTE_32F,
                                 is_double ? CUDA_R_64F : CUDA_R_32F));
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      check(cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, gemm.first.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, gemm.second.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (bias == nullptr) return;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  /// Whether the library has an algorithm for addresses that are aligned like these.
  bool choose(cublasLtHandle_t library, const Addresses& at, std::int64_t batches, Call& call) const {
    batches = std::min(batches, max_library_batch);
    describe_operation(at.bias, &call.operation);
    describe(gemm.first, batches, &call.first);
    describe(gemm.second, batches, &call.second);
    describe(gemm.result, batches, &call.result);
    cublasLtMatmulPreferenceOpaque_t preference;
    check(cublasLtMatmulPreferenceInit(&preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<std::uint64_t>(workspace_bytes));
    // Partial sums in a half type would lose precision, and could overflow.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(at.first));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(at.second));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(at.addend));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(at.result));
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(library, &call.operation, &call.first, &call.second, &call.result,
                                       &call.result, &preference, 1, &call.choice, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
    return found > 0;
  }

  bool works_at_any_address(Gpu& gpu) const {
    void* worst = std::bit_cast<void*>(Gpu::alignment + size_of(dtype));
    Call call;
    gpu.select();
    void* bias = epilogue.bias ? std::bit_cast<void*>(Gpu::alignment) : nullptr;
    return choose(gpu.blas(), {worst, worst, bias, worst, worst}, gemm.batches, call);
  }

  /// One call, for the batches from `first` on at one position of the other batch axes.
  void multiply(const KernelArgs& args, const void* bias, std::int64_t position, std::int64_t first) const {
    const auto moved = [&](void* start, std::size_t matrix) {
      const std::int64_t stride = std::array{gemm.first, gemm.second, gemm.result}[matrix].batch_stride;
      const std::int64_t offset =
          offset_at(position, gemm.call_sizes, gemm.call_strides[matrix], gemm.call_sizes.size());
      return static_cast<std::byte*>(start) + size_of(dtype) * (offset + first * stride);
    };
    const Addresses at{moved(args.inputs[1], 0), moved(args.inputs[0], 1), bias,
                       moved(epilogue.addend ? args.inputs[*epilogue.addend] : args.outputs[0], 2),
                       moved(args.outputs[0], 2)};
    GpuStream& stream = GpuStream::of(args);
    cudaStream_t native = stream.native();
    Call call;
    if (!choose(stream.gpu.blas(), at, gemm.batches - first, call)) check(CUBLAS_STATUS_NOT_SUPPORTED);
    check(cublasLtMatmul(stream.gpu.blas(), &call.operation, factor(true, dtype), at.first, &call.first,
                         at.second, &call.second, factor(epilogue.addend.has_value(), dtype), at.addend,
                         &call.result, at.result, &call.result, &call.choice.algo, args.scratch,
                         workspace_bytes, native));
  }

  void operator()(const KernelArgs& args) const {
    // The heuristic cannot be told how the bias is aligned.
    const Aligned bias(GpuStream::of(args), epilogue.bias ? args.inputs[*epilogue.bias] : nullptr,
                       gemm.result.rows * size_of(dtype));
    for (std::int64_t position = 0, count = product(gemm.call_sizes); position < count; ++position) {
      for (std::int64_t first = 0; first < gemm.batches; first += max_library_batch)
        multiply(args, bias.get(), position, first);
    }
  }

  Gemm gemm;
  Epilogue epilogue;
  DType dtype;
  bool uses_tf32;
  std::int64_t workspace_bytes;
};

}  // namespace

Prepared prepare_matmul(KernelRequest& request) {
  const Operand& result = request.outputs[0];
  const std::optional<Epilogue> epilogue = epilogue_of(request);
  if (!is_floating(result.dtype) || !epilogue || request.outputs.size() > 1) return std::nullopt;
  const std::optional<Gemm> gemm = arrange(request);
  if (!gemm) return std::nullopt;
  // Room for a few dozen partial results, up to the 32 MB that NVIDIA advises for its largest GPUs.
  const std::int64_t workspace_bytes =
      std::clamp<std::int64_t>(std::min<std::int64_t>(result.count(), 1 << 20) * 256, 4 << 20, 32 << 20);
  const Product product{*gemm, *epilogue, result.dtype, request.allow_tf32 && result.dtype == DType::float32,
                        workspace_bytes};
  if (request.steps.size() > 1 && !product.works_at_any_address(Gpu::of(request))) return std::nullopt;
  return Kernel{.run = product, .scratch_bytes = workspace_bytes, .launch = Launch::replayable};
}

}  // namespace engine::cuda
