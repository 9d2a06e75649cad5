// How losses and metrics read labels.
#pragma once

#include "engine/nn/losses.hpp"

namespace engine::detail {

/// The label in float32 or wider, so that it broadcasts to the prediction. [n] against [n, 1] is meant row by
/// row, and must not become [n, n].
Tensor label_like(const Tensor& prediction, const Tensor& label);

struct Labels {
  /// With 0 for those that are ignored.
  Tensor values;
  Tensor is_counted;
};

/// One class per row of the scores, as int64 [..., 1].
Labels class_numbers(const Tensor& scores, const Tensor& labels);
/// As `label_like`, for labels in [0, 1].
Labels binary_labels(const Tensor& scores, const Tensor& labels);

/// What is known of a loss cell, which is nothing for a host's own.
struct LossTraits {
  explicit LossTraits(const Held<nn::Cell>& loss);

  /// The share of these labels that the loss does not ignore.
  double counted_share(const Tensor& labels) const;

  std::optional<nn::Reduction> reduction;
  std::optional<nn::LogitKind> logits;
};

}  // namespace engine::detail
