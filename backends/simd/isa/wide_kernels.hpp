// The innermost loops for the dtypes and functions that float32 vectors and the chains' formulas do not
// cover.
#pragma once

#include "ir/operators.hpp"
#include "ops/row_loops.hpp"
#include "simd/isa/microkernels.hpp"

namespace engine::simd {

struct WideKernels {
  detail::RowKernelFinder function_loop;
  // An element of 8 bytes counts as two words of A, B and C.
  TileKernel float64_gemm;
  TileKernel int32_gemm;
  TileKernel int64_gemm;
};

/// Those of the best instruction set that this CPU has.
const WideKernels& wide_kernels();

}  // namespace engine::simd
