// How losses and metrics read labels.
#pragma once

#include "engine/core/tensor.hpp"

namespace engine::detail {

/// The label in float32 or wider, so that it broadcasts to the prediction. [n] against [n, 1] is meant row by
/// row, and must not become [n, n].
Tensor label_like(const Tensor& prediction, const Tensor& label);

/// One class per row of the scores, as int64 [..., 1].
Tensor class_numbers(const Tensor& scores, const Tensor& labels);

}  // namespace engine::detail
