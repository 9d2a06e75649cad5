// Weights in few bits stay so, and products of quantised values are taken on their levels.
#pragma once

#include "passes/rewriter.hpp"

namespace engine::detail {

/// The value, if it is a constant or is only moved, cast or unpacked from one. Otherwise undefined.
Tensor known_value(const Rewriter& rewriter, ValueId value);

/// Whether folding the node would turn a weight that is stored in few bits into a larger one.
bool expands_weight(const Ir& ir, const Node& node);

/// A rule: rows are gathered from a table before it is expanded.
bool gather_before_expanding(Rewriter& rewriter, Node& node);

/// For a backend that has kernels for `integer_matmul` and `integer_conv`. It replaces the products of
/// dequantised 8-bit operands by those, and keeps in 8 bits what is only moved or pooled between them.
void lower_to_integers(Ir& ir);

}  // namespace engine::detail
