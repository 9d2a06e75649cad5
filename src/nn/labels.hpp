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
Labels class_numbers(const Tensor& scores, const Tensor& labels, std::int64_t ignored = nn::ignored_label);
/// Scores, or labels with as many axes, with the classes on the last axis.
Tensor with_classes_last(const Tensor& x, const Tensor& scores, std::int64_t axis);
/// As `label_like`, for labels in [0, 1].
Labels binary_labels(const Tensor& scores, const Tensor& labels, std::int64_t ignored = nn::ignored_label);

Tensor reduced(const Tensor& losses, nn::Reduction reduction);

/// What is known of a loss cell, which is nothing for a host's own.
struct LossTraits {
  explicit LossTraits(const Held<nn::Cell>& loss);

  /// The share of these labels that the loss does not ignore, each times the weight of its class.
  double counted_share(const Tensor& labels) const;

  std::optional<nn::Reduction> reduction;
  std::optional<nn::LogitKind> logits;
  std::int64_t class_axis = -1;
  std::optional<std::int64_t> ignored;  // the label that stands for none
  Tensor class_weights;
};

}  // namespace engine::detail
