// Products of floats with a constant weight in few bits. The weight is prepacked in those bits.
#pragma once

#include "simd/gemm/contraction.hpp"
#include "simd/gemm/weight_matrix.hpp"
#include "simd/isa/integer_kernels.hpp"

namespace engine::simd {

/// Changes `shape` to read panels of half floats, and gives their packing.
Packing half_packing(const KernelRequest& request, WeightMatrix matrix, GemmShape& shape);

/// How many levels along the depth share one header of a panel, or 0 if no such group fits.
Index group_for(Index depth, Index block_size);

/// The same as `half_packing` for the inputs of `quantized_matmul`.
Packing quantized_packing(const KernelRequest& request, GemmShape& shape);
/// The kernel by which that rounds A to int8, if it does. Its tiles apply no `Finish`.
const BlockKernel* block_kernel_for(const KernelRequest& request);

/// Reads columns of such a weight from its panels, as rows.
std::optional<Kernel> prepare_weight_columns(KernelRequest& request);

}  // namespace engine::simd
