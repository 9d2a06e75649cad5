// Operators that only this backend has a kernel for, and that `fuse` puts into a graph. Each has a
// decomposition, so a graph still runs where the kernel declines.
#pragma once

#include "ir/ir.hpp"

namespace engine::simd {

// What expanded_depthwise does between its two convolutions.
inline constexpr AttributeKey<double> lowest_key{"min"};
inline constexpr AttributeKey<double> highest_key{"max"};
inline constexpr AttributeKey<bool> silu_key{"silu"};

void fuse(detail::Ir& graph);
/// Declines any other operator.
std::optional<Kernel> prepare_fusion(KernelRequest& request);

}  // namespace engine::simd
