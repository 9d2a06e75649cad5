// What the converters of attention share. Heads are [batch, heads, length, depth].
#pragma once

#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {

/// From [batch, length, heads * depth], and back.
Tensor split_heads(const Tensor& x, const Dim& heads);
Tensor join_heads(const Tensor& x);

/// A bool or an additive mask, or none, narrowed to what `is_allowed` lets through.
Tensor restricted(const Tensor& mask, const Tensor& is_allowed);

/// The two products of `grouped_attention` alone.
Tensor grouped_scores(const Tensor& query, const Tensor& key, double scale);
Tensor grouped_blend(const Tensor& weights, const Tensor& value);

/// Turns pairs at the start of each head, by angles of [batch, length, pairs].
Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool is_interleaved);

/// The rest of Attention and QAttention, after their projection: the result and the present state.
Tensors attend_to_projection(Call& call, const Tensor& projected, std::size_t mask, std::size_t past,
                             const Tensor& bias = {});

}  // namespace engine::detail::onnx
