/// @file
/// Loss functions. Each takes (prediction, label), and always computes in float32 or wider.
#pragma once

#include "engine/nn/cell.hpp"

namespace engine::nn {

/// Whether a loss returns each of its terms, their mean or their sum.
enum class Reduction : std::uint8_t { none, mean, sum };

/// A class number or a binary label that stands for none. Its loss is zero, and a mean leaves it out.
inline constexpr std::int64_t ignored_label = -100;

/// The options of SoftmaxCrossEntropyWithLogits.
struct CrossEntropyOptions {
  /// Whether a label is the number of a class, not a weight for each.
  bool sparse = false;
  Reduction reduction = Reduction::none;
};

/// Cross-entropy from logits: `-sum(label * log_softmax(logits))` along the last axis. A class with the label
/// 0 may have a logit of -inf.
class SoftmaxCrossEntropyWithLogits : public CellOf<SoftmaxCrossEntropyWithLogits> {
 public:
  /// By default labels are weights and each row has its own loss. For class numbers and a mean, pass
  /// `{.sparse = true, .reduction = Reduction::mean}`.
  explicit SoftmaxCrossEntropyWithLogits(const CrossEntropyOptions& options = {}) : options_(options) {}
  /// The loss for logits of [..., classes]. Labels have that shape too or, with `sparse`, are one integer per
  /// row, where `ignored_label` stands for none.
  Tensor construct(const Tensor& logits, const Tensor& labels) const;
  /// How the rows' losses are combined.
  Reduction reduction() const { return options_.reduction; }

 private:
  CrossEntropyOptions options_;
};

/// The squared error, `(prediction - label)^2`.
class MSELoss : public CellOf<MSELoss> {
 public:
  /// By default the loss is the mean over all elements.
  explicit MSELoss(Reduction reduction = Reduction::mean) : reduction_(reduction) {}
  /// The loss for a label that broadcasts to the prediction, or differs from it only by last axes of size 1.
  /// A label of [n] against [n, n] could mean rows or columns, and is refused.
  Tensor construct(const Tensor& prediction, const Tensor& label) const;
  /// How the elements' losses are combined.
  Reduction reduction() const { return reduction_; }

 private:
  Reduction reduction_;
};

/// The absolute error, `abs(prediction - label)`.
class L1Loss : public CellOf<L1Loss> {
 public:
  /// By default the loss is the mean over all elements.
  explicit L1Loss(Reduction reduction = Reduction::mean) : reduction_(reduction) {}
  /// The loss for a label whose shape fits the prediction, as in `MSELoss::construct`.
  Tensor construct(const Tensor& prediction, const Tensor& label) const;
  /// How the elements' losses are combined.
  Reduction reduction() const { return reduction_; }

 private:
  Reduction reduction_;
};

/// The options of BCEWithLogitsLoss.
struct BceOptions {
  Reduction reduction = Reduction::mean;
  /// Multiplies each element's loss.
  Tensor weight{};
  /// Multiplies the `label * log(p)` term of the loss, to weigh positive examples.
  Tensor pos_weight{};
};

/// Binary cross-entropy, `-(label * log(p) + (1 - label) * log(1 - p))` with `p = sigmoid(logits)`.
class BCEWithLogitsLoss : public CellOf<BCEWithLogitsLoss> {
 public:
  /// By default the loss is the unweighted mean over all elements.
  explicit BCEWithLogitsLoss(BceOptions options = {}) : options_(std::move(options)) {}
  /// The loss for labels in [0, 1], or `ignored_label` for none. Their shape is as in `MSELoss::construct`.
  Tensor construct(const Tensor& logits, const Tensor& labels) const;
  /// How the elements' losses are combined.
  Reduction reduction() const { return options_.reduction; }

 private:
  BceOptions options_;
};

/// What a loss will do with the logits that Logits gives it.
enum class LogitKind : std::uint8_t {
  classes,  ///< A softmax along the last axis.
  binary,   ///< A sigmoid of each element.
};

/// Wraps a network that may end in a sigmoid or a softmax, for a loss that takes logits.
class Logits : public CellOf<Logits> {
 public:
  /// Wraps `network`, whose parameters keep their names.
  Logits(const Held<Cell>& network, LogitKind kind);
  /// The network's first output or, if a sigmoid or a softmax gave that, the logits of those probabilities.
  Tensor construct(const Values& inputs) const;

 private:
  Cell& network_;
  LogitKind kind_;
};

}  // namespace engine::nn
