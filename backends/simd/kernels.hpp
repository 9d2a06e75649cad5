#pragma once

#include <optional>

#include "engine/graph/backend.hpp"
#include "ir/operators.hpp"

namespace engine::simd {

using Prepare = std::optional<Kernel> (*)(KernelRequest&);

struct PlanarWindow;

// Each takes a request that starts with its operator, and may decline it. The operator's own operands are
// float32 or bool, except in a chain and for the weight of a product.
std::optional<Kernel> prepare_chain(KernelRequest& request);
std::optional<Kernel> prepare_matmul(KernelRequest& request);
std::optional<Kernel> prepare_conv(KernelRequest& request);
std::optional<Kernel> prepare_small_groups(KernelRequest& request, const PlanarWindow& window);
std::optional<Kernel> prepare_expanded_depthwise(KernelRequest& request);
std::optional<Kernel> prepare_winograd(KernelRequest& request, const PlanarWindow& window);
std::optional<Kernel> prepare_pool(KernelRequest& request);
std::optional<Kernel> prepare_softmax(KernelRequest& request);
std::optional<Kernel> prepare_layer_norm(KernelRequest& request);
std::optional<Kernel> prepare_reduction(KernelRequest& request);
std::optional<Kernel> prepare_bounded_sum(KernelRequest& request);
std::optional<Kernel> prepare_sum_of_squares(KernelRequest& request);
std::optional<Kernel> prepare_rms_norm(KernelRequest& request);
std::optional<Kernel> prepare_attention(KernelRequest& request);
std::optional<Kernel> prepare_rotary(KernelRequest& request);
std::optional<Kernel> prepare_plane_pool(KernelRequest& request, const PlanarWindow& window);
std::optional<Kernel> prepare_plane_convolution(KernelRequest& request, const PlanarWindow& window);
/// For float64, and integers of 32 or 64 bits.
std::optional<Kernel> prepare_wide_matmul(KernelRequest& request);
/// The reductions and running results that `prepare_reduction` does not cover. Declines any other operator.
std::optional<Kernel> prepare_line_loop(KernelRequest& request);
/// Elementwise steps of any dtype.
std::optional<Kernel> prepare_elementwise(KernelRequest& request);
// These may also have integer inputs.
std::optional<Kernel> prepare_weighted_gather(KernelRequest& request);
std::optional<Kernel> prepare_routing(KernelRequest& request);
std::optional<Kernel> prepare_recurrence(KernelRequest& request);
std::optional<Kernel> prepare_recurrence_gradient(KernelRequest& request);

std::optional<Kernel> prepare_dynamic_quantization(KernelRequest& request);
std::optional<Kernel> prepare_quantized_matmul(KernelRequest& request);
// These take 8-bit levels.
std::optional<Kernel> prepare_combined_levels(KernelRequest& request);
std::optional<Kernel> prepare_integer_matmul(KernelRequest& request);
std::optional<Kernel> prepare_integer_conv(KernelRequest& request);
std::optional<Kernel> prepare_integer_max_pool(KernelRequest& request);
/// Runs what `prepare` makes of float32 copies of the half operands.
std::optional<Kernel> prepare_in_float32(KernelRequest& request, Prepare prepare);

std::optional<Kernel> prepare_conv_weight_gradient(KernelRequest& request);
std::optional<Kernel> prepare_depthwise_weight_gradient(KernelRequest& request, const PlanarWindow& window);
std::optional<Kernel> prepare_winograd_weight_gradient(KernelRequest& request, const PlanarWindow& window);
std::optional<Kernel> prepare_attention_gradient(KernelRequest& request);
std::optional<Kernel> prepare_pool_gradient(KernelRequest& request);
std::optional<Kernel> prepare_layer_norm_gradient(KernelRequest& request);
std::optional<Kernel> prepare_image_moments(KernelRequest& request);
std::optional<Kernel> prepare_channel_moments(KernelRequest& request);
std::optional<Kernel> prepare_batch_norm_with_moments(KernelRequest& request);
std::optional<Kernel> prepare_channel_sums(KernelRequest& request);

/// Whether only a product's rows are bounded or, as in a weight's gradient, its depth.
bool has_bounds_of_product(const KernelRequest& request);

// See `Backend::prefers_parts`.
detail::Decomposition softmax_parts(const Op& op, const OpCall& call);
detail::Decomposition window_parts(const Op& op, const OpCall& call);

}  // namespace engine::simd
