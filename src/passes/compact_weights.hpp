// The operators that read a constant weight or a KV cache in its few bits, and the rules that find them. A
// backend with kernels for them applies the rules in its `fuse`.
#pragma once

#include "passes/rewriter.hpp"

namespace engine::detail {

/// Of the levels of quantized_matmul(x, bytes, scales, zero points). The last two are [columns, blocks], and
/// the bytes [columns, depth], but with 4 bits they hold two levels along the attribute "axis".
inline constexpr AttributeKey<std::int64_t> bits_key{"bits"};
/// How many of them the largest level needs.
inline constexpr AttributeKey<std::int64_t> used_bits_key{"used_bits"};
/// Whether the product takes that matrix the other way round, as the gradient of a layer's input does.
inline constexpr AttributeKey<bool> is_across_key{"is_across"};

const Op& quantized_matmul_op();
/// Its weight's values, as [columns, depth], from its inputs.
Tensor dequantized_weight(const Tensors& x, const Attributes& attributes);
/// Unless the product goes across them, the blocks and the depth are multiples of 8. A backend whose kernel
/// `rounds_rows` to int8 is told where the weight allows that.
bool read_quantized_weight(Rewriter& rewriter, Node& node, bool rounds_rows);

/// matmul and conv with float32 activations, for a weight of half floats.
const Op& half_matmul_op();
const Op& half_conv_op();
bool read_half_weight(Rewriter& rewriter, Node& node);

/// Attention reads keys and values of half floats as they are.
bool read_half_cache(Rewriter& rewriter, Node& node);

/// The half floats that the value is cast from, or else the value itself.
ValueId before_widening(const Rewriter& rewriter, ValueId value);
/// Of a constant, also within a rule.
Tensor transposed_if(bool condition, const Tensor& matrix);

}  // namespace engine::detail
