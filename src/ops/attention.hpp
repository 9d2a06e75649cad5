#pragma once

#include "engine/ops/matmul.hpp"

namespace engine::detail {

/// The weight of each key for each query, in float32 or wider.
Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options);

// Its three stages. A key that a query may not see has the score -infinity.
Tensor attention_scores(const Tensor& query, const Tensor& key, double scale);
Tensor masked_scores(Tensor scores, const AttentionOptions& options);
Tensor softmax_or_zeros(const Tensor& scores);

}  // namespace engine::detail
