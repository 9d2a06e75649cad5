// Operators that only this backend has a kernel for, and that `fuse` puts into a graph. Each has a
// decomposition, so a graph still runs where the kernel declines.
#pragma once

#include "passes/compact_weights.hpp"

namespace engine::simd {

// What expanded_depthwise does between its two convolutions.
inline constexpr AttributeKey<double> lowest_key{"min"};
inline constexpr AttributeKey<double> highest_key{"max"};
inline constexpr AttributeKey<bool> silu_key{"silu"};

/// Replaces the products with an expanded weight by ones that read it as it is stored.
void read_compact_weights(detail::Ir& graph);
/// Declines any other operator.
std::optional<Kernel> prepare_compact(KernelRequest& request);

inline bool is_bytes(DType dtype) { return is_integer(dtype) && size_of(dtype) == 1; }

/// look_up(levels, table), its rule and its kernel.
const Op& look_up_op();
bool tabulate_levels(detail::Rewriter& rewriter, detail::Node& node);
std::optional<Kernel> prepare_look_up(KernelRequest& request);

/// The two directions of an LSTM or GRU as one operator: its record, rule and kernel. It has the inputs of
/// the forward direction and then those of the other, and likewise the outputs.
const Op& bidirectional_op();
bool pair_directions(detail::Rewriter& rewriter, detail::Node& node);
std::optional<Kernel> prepare_bidirectional(KernelRequest& request);

/// An LSTM or GRU with h's projection at every step as a last result, which its gradient then need not
/// repeat.
const Op& recurrence_with_gates_op();
void keep_gates(detail::Ir& graph);

/// sparse_gradient(values, indices), a scatter into zeros that a chain can follow: its record, rules and
/// kernel.
const Op& sparse_gradient_op();
bool keep_gradient_sparse(detail::Rewriter& rewriter, detail::Node& node);
std::optional<Kernel> prepare_sparse_gradient(KernelRequest& request);

/// mean_of_levels(levels), which is float32, its rule and its kernel.
const Op& mean_of_levels_op();
bool average_before_dequantizing(detail::Rewriter& rewriter, detail::Node& node);
std::optional<Kernel> prepare_mean_of_levels(KernelRequest& request);

void fuse(detail::Ir& graph);
/// Declines any other operator.
std::optional<Kernel> prepare_fusion(KernelRequest& request);

}  // namespace engine::simd
