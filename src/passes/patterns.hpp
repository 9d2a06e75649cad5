// Rules that recognise what exporters spell out. They fire only on float32 and float64, where no rounding
// between the steps is part of the meaning.
#pragma once

#include "passes/rewriter.hpp"

namespace engine::detail {

bool recognize_activation(Rewriter& rewriter, Node& node);
/// Exporters spell out grouped heads by repeating the keys and values, which would copy a whole KV cache.
bool group_repeated_heads(Rewriter& rewriter, Node& node);
bool recognize_rotary(Rewriter& rewriter, Node& node);
bool recognize_attention(Rewriter& rewriter, Node& node);
bool recognize_normalization(Rewriter& rewriter, Node& node);
bool fold_into_layer_norm(Rewriter& rewriter, Node& node);
bool regroup_normalization(Rewriter& rewriter, Node& node);

/// The other way: a batch_norm becomes elementwise operators, which fold and fuse.
bool expand_batch_norm(Rewriter& rewriter, Node& node);

bool transposes_matrix(const Ir& ir, const Node& node);

/// Evaluates a node whose inputs are constants, unless that would take much more memory.
bool fold_constants(Rewriter& rewriter, Node& node);

}  // namespace engine::detail
