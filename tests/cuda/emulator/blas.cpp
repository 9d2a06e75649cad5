// cuBLASLt as its manual defines it: D = alpha op(A) op(B) + beta C + bias, on column-major matrices.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <array>
#include <cstring>
#include <map>

#include "cuda/emulator/device.hpp"

using namespace emulator;
using engine::DType;

namespace {

struct Layout {
  std::int64_t at(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    return batch * batch_stride + column * leading + row;
  }
  Layout transposed_if(cublasOperation_t operation) const {
    Layout used = *this;
    if (operation != CUBLAS_OP_N) std::swap(used.rows, used.columns);
    return used;
  }

  DType dtype;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  std::int32_t batches = 1;
  std::int64_t batch_stride = 0;
};

struct Operation {
  cublasComputeType_t compute;
  cublasOperation_t of_a = CUBLAS_OP_N;
  cublasOperation_t of_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

/// The emulator's only algorithm needs all that the caller says it has.
struct Needs {
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
  std::uint64_t workspace_bytes = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

template <class T, class Opaque>
T& as(Opaque* opaque) {
  static_assert(sizeof(T) <= sizeof(Opaque));
  return *reinterpret_cast<T*>(const_cast<std::remove_const_t<Opaque>*>(opaque));
}

template <class T>
cublasStatus_t set(T& field, const void* value, std::size_t bytes) {
  require(bytes == sizeof(T), "an attribute has its documented size");
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t) { return "an emulated error"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(&machine);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, std::size_t,
                                                 cudaDataType type, std::uint64_t rows, std::uint64_t columns,
                                                 std::int64_t leading) {
  const std::map<cudaDataType, DType> dtypes{{CUDA_R_16F, DType::float16},
                                             {CUDA_R_16BF, DType::bfloat16},
                                             {CUDA_R_32F, DType::float32},
                                             {CUDA_R_64F, DType::float64}};
  require(std::cmp_greater_equal(leading, rows), "the leading dimension is at least the number of rows");
  as<Layout>(layout) = {dtypes.at(type), static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns),
                        leading};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t which, const void* value,
                                                std::size_t bytes) {
  switch (which) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return set(as<Layout>(layout).batches, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
      return set(as<Layout>(layout).batch_stride, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation, std::size_t,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
  require(scale == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F),
          "the factors have the computed type");
  as<Operation>(operation) = {compute};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatmulDescAttributes_t which, const void* value,
                                              std::size_t bytes) {
  auto& operation = as<Operation>(descriptor);
  switch (which) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return set(operation.of_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return set(operation.of_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return set(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(operation.bias, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference, std::size_t) {
  as<Needs>(preference) = {};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t which,
                                                    const void* value, std::size_t bytes) {
  auto& needs = as<Needs>(preference);
  switch (which) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return set(needs.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return set(needs.reductions, value, bytes);
    default:
      return set(needs.alignments.at(which - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), value, bytes);
  }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t result,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  *count = machine.has_epilogues || as<Operation>(operation).epilogue == CUBLASLT_EPILOGUE_DEFAULT ? 1 : 0;
  if (as<Layout>(result).batches > max_grid_side) *count = 0;
  as<Needs>(&results->algo) = as<Needs>(preference);
  return *count == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t descriptor, const void* alpha_at,
                              const void* a_at, cublasLtMatrixLayout_t a_layout, const void* b_at,
                              cublasLtMatrixLayout_t b_layout, const void* beta_at, const void* c_at,
                              cublasLtMatrixLayout_t c_layout, void* d_at, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  const Operation operation = as<Operation>(descriptor);
  const Needs& needs = as<Needs>(algorithm);
  const std::array layouts{as<Layout>(a_layout), as<Layout>(b_layout), as<Layout>(c_layout),
                           as<Layout>(d_layout)};
  const Layout& result = layouts[3];
  const std::array arrays{Array{a_at, result.dtype}, Array{b_at, result.dtype}, Array{c_at, result.dtype},
                          Array{d_at, result.dtype}};
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    const Layout& each = layouts[i];
    require(each.dtype == result.dtype && each.batches == result.batches,
            "the matrices have one type and count");
    require(arrays[i].holds(each.at(each.batches - 1, each.rows, each.columns - 1)),
            "a matrix is in device memory");
    require(is_aligned(arrays[i].data, needs.alignments[i]),
            "a matrix is as aligned as the heuristic was told");
  }
  const Layout left = layouts[0].transposed_if(operation.of_a);
  const Layout right = layouts[1].transposed_if(operation.of_b);
  require(left.rows == result.rows && left.columns == right.rows && right.columns == result.columns,
          "the sizes agree");
  require((operation.compute == CUBLAS_COMPUTE_64F) == (result.dtype == DType::float64),
          "the computed type fits");
  require(workspace_bytes >= needs.workspace_bytes && is_on_device(workspace, workspace_bytes) &&
              is_aligned(workspace, 256),
          "the workspace is there, and aligned to 256 bytes");
  const Array bias{operation.epilogue == CUBLASLT_EPILOGUE_BIAS ? operation.bias : nullptr, result.dtype};
  require(bias.data == nullptr || bias.holds(result.rows), "the bias has an element for each row");
  require(is_aligned(bias.data, 16), "the bias is aligned to 16 bytes, which no preference can waive");

  launch(stream, [=, alpha = bias.factor(alpha_at), beta = bias.factor(beta_at)] {
    const auto element = [&](std::size_t matrix, cublasOperation_t use, std::int64_t batch, std::int64_t row,
                             std::int64_t column) {
      if (use != CUBLAS_OP_N) std::swap(row, column);
      const double value = arrays[matrix][layouts[matrix].at(batch, row, column)];
      return matrix < 2 && operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? as_tf32(value) : value;
    };
    for (std::int64_t batch = 0; batch < result.batches; ++batch) {
      for (std::int64_t column = 0; column < result.columns; ++column) {
        for (std::int64_t row = 0; row < result.rows; ++row) {
          double sum = 0;
          for (std::int64_t k = 0; k < left.columns; ++k)
            sum += element(0, operation.of_a, batch, row, k) * element(1, operation.of_b, batch, k, column);
          arrays[3].blend(result.at(batch, row, column),
                          alpha * sum + (beta == 0 ? 0 : beta * element(2, CUBLAS_OP_N, batch, row, column)) +
                              (bias.data == nullptr ? 0 : bias[row]));
        }
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

// ---- The plain interface, which the benchmark compares with

struct cublasContext {
  cudaStream_t stream = nullptr;
};

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t of_a, cublasOperation_t of_b, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType type, int a_leading,
                            const void* b, cudaDataType, int b_leading, const void* beta, void* c,
                            cudaDataType, int c_leading, cublasComputeType_t compute, cublasGemmAlgo_t) {
  require(of_a == CUBLAS_OP_N && of_b == CUBLAS_OP_N, "the emulator has this product");
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t left, right, result;
  cublasLtMatmulAlgo_t algorithm;
  as<Operation>(&operation) = {compute};
  as<Needs>(&algorithm) = {};
  cublasLtMatrixLayoutInit(&left, type, m, k, a_leading);
  cublasLtMatrixLayoutInit(&right, type, k, n, b_leading);
  cublasLtMatrixLayoutInit(&result, type, m, n, c_leading);
  return cublasLtMatmul(nullptr, &operation, alpha, a, &left, b, &right, beta, c, &result, c, &result,
                        &algorithm, c, 0, handle->stream);
}
