#pragma once

#include "engine/graph/attributes.hpp"
#include "engine/ops/matmul.hpp"

namespace engine::detail {

/// The weight of each key for each query, in float32 or wider.
Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options);

/// `attention` for heads on the third axis from the end, whose numbers need not be known to differ.
Tensor grouped_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const AttentionOptions& options);
/// The same on the operator's inputs, with keys and values of [..., heads, 1, length, depth].
Tensor attend_in_groups(Tensors inputs, const Attributes& attributes);

// The weights' three stages. A key that a query may not see has the score -infinity.
Tensor attention_scores(const Tensor& query, const Tensor& key, double scale);
Tensor masked_scores(Tensor scores, const AttentionOptions& options);
Tensor softmax_or_zeros(const Tensor& scores);

}  // namespace engine::detail
