// The innermost loops for the dtypes and functions that float32 vectors and the chains' formulas do not
// cover.
#pragma once

#include "ir/operators.hpp"
#include "ops/line_loops.hpp"
#include "ops/row_loops.hpp"
#include "simd/isa/microkernels.hpp"

namespace engine::simd {

struct WideKernels {
  detail::RowKernelFinder function_loop;
  /// Null where the operator's own is as good.
  detail::StripLoop (*line_loop)(detail::op::Id id, DType dtype);
  detail::StripLoop mean_of_uint8;
  detail::StripLoop mean_of_int8;
  // An element of 8 bytes counts as two words of A, B and C.
  TileKernel float64_gemm;  // without lanes if the target has no such vectors
  TileKernel int32_gemm;
  TileKernel int64_gemm;
};

/// Those of the best instruction set that this CPU has.
const WideKernels& wide_kernels();

}  // namespace engine::simd
