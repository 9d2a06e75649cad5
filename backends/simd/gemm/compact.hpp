// Products of floats with a constant weight in few bits. The weight is prepacked in those bits.
#pragma once

#include "simd/gemm/contraction.hpp"
#include "simd/gemm/weight_matrix.hpp"

namespace engine::simd {

/// Changes `shape` to read panels of half floats, and gives their packing.
Packing half_packing(const KernelRequest& request, WeightMatrix matrix, GemmShape& shape);

/// How many levels along the depth share one header of a panel, or 0 if no such group fits.
Index group_for(Index depth, Index block_size);

/// The same as `half_packing` for the inputs of `quantized_matmul`.
Packing quantized_packing(const KernelRequest& request, GemmShape& shape);
/// Whether that rounds A to int8, with tiles that apply no `Finish`.
bool rounds_rows(const KernelRequest& request);

}  // namespace engine::simd
