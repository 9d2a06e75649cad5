#pragma once

#include "engine/ops/matmul.hpp"

namespace engine::detail {

/// The weight of each key for each query, in float32 or wider.
Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options);

}  // namespace engine::detail
