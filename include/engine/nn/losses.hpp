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

/// The options of CrossEntropyLoss and NLLLoss.
struct ClassLossOptions {
  /// A weight for each class, [classes]. With class numbers, a mean divides by the sum of the labels'
  /// weights.
  Tensor weight{};
  /// A class number that stands for none, such as that of padding.
  std::int64_t ignore_index = ignored_label;
  Reduction reduction = Reduction::mean;
  /// The share of each label that is spread evenly over all classes.
  double label_smoothing = 0;
  /// The axis of the classes. The default suits [batch, classes] and [batch, classes, height, width]; for
  /// [batch, tokens, classes] give -1.
  std::int64_t axis = 1;
};

/// The base of CrossEntropyLoss and NLLLoss.
class ClassLoss : public CellOf<ClassLoss> {
 public:
  /// The loss for labels that are class numbers, with the scores' shape but for the class axis. Floating
  /// labels are a probability for each class.
  Tensor construct(const Tensor& scores, const Tensor& labels) const;
  /// The options that the loss was made with.
  const ClassLossOptions& options() const { return options_; }

 protected:
  /// The scores are logits, or else logarithms of probabilities.
  ClassLoss(bool takes_logits, ClassLossOptions options);

 private:
  bool takes_logits_;
  ClassLossOptions options_;
};

/// PyTorch's cross-entropy from logits.
struct CrossEntropyLoss : ClassLoss {
  /// By default the mean over the labels that are not -100, with the classes on axis 1.
  explicit CrossEntropyLoss(ClassLossOptions options = {}) : ClassLoss(true, std::move(options)) {}
};

/// The negative log-likelihood: cross-entropy from scores that have been through `log_softmax`.
struct NLLLoss : ClassLoss {
  /// It has the defaults of CrossEntropyLoss.
  explicit NLLLoss(ClassLossOptions options = {}) : ClassLoss(false, std::move(options)) {}
};

/// The options of KLDivLoss.
struct KlDivOptions {
  /// A mean divides by the size of the first axis, as PyTorch's "batchmean" does.
  Reduction reduction = Reduction::mean;
  bool log_target = false;  ///< Whether the label is a logarithm too.
};

/// The Kullback-Leibler divergence, `label * (log(label) - prediction)`, of a prediction that is a logarithm.
class KLDivLoss : public CellOf<KLDivLoss> {
 public:
  /// By default the loss is the mean of the rows' divergences.
  explicit KLDivLoss(const KlDivOptions& options = {}) : options_(options) {}
  /// The loss for the logarithms of the predicted probabilities, and a label of their shape.
  Tensor construct(const Tensor& prediction, const Tensor& label) const;
  /// How the elements' losses are combined.
  Reduction reduction() const { return options_.reduction; }

 private:
  KlDivOptions options_;
};

/// The options of CTCLoss.
struct CtcOptions {
  std::int64_t blank = 0;  ///< The class that stands for no output.
  /// A mean first divides each sequence's loss by the length of its target.
  Reduction reduction = Reduction::mean;
  /// A target that is too long for its input has the loss 0, not infinity. Either way it gives no gradient.
  bool zero_infinity = false;
};

/// Connectionist temporal classification, for targets that are not aligned with the steps of their input.
class CTCLoss : public CellOf<CTCLoss> {
 public:
  /// By default class 0 is the blank, and the loss is a mean.
  explicit CTCLoss(const CtcOptions& options = {}) : options_(options) {}
  /// The loss for `log_probs` of [steps, batch, classes], and `targets` of [batch, length]. The lengths are
  /// [batch]. Without them each input has all the steps, and each target ends before its padding of negative
  /// numbers.
  Tensor construct(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths = {},
                   const Tensor& target_lengths = {}) const;
  /// How the sequences' losses are combined.
  Reduction reduction() const { return options_.reduction; }

 private:
  CtcOptions options_;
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

/// Half the squared error while the error is at most `delta`, and `delta * (abs(error) - delta / 2)` beyond.
class HuberLoss : public CellOf<HuberLoss> {
 public:
  /// By default the loss is the mean over all elements. `delta` must be positive.
  explicit HuberLoss(Reduction reduction = Reduction::mean, double delta = 1);
  /// The loss for a label whose shape fits the prediction, as in `MSELoss::construct`.
  Tensor construct(const Tensor& prediction, const Tensor& label) const;
  /// How the elements' losses are combined.
  Reduction reduction() const { return reduction_; }

 private:
  Reduction reduction_;
  double delta_;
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
  classes,  ///< A softmax along the axis of the classes.
  binary,   ///< A sigmoid of each element.
};

/// Wraps a network that may end in a sigmoid or a softmax, for a loss that takes logits.
class Logits : public CellOf<Logits> {
 public:
  /// Wraps `network`, whose parameters keep their names. `axis` is that of the classes.
  Logits(const Held<Cell>& network, LogitKind kind, std::int64_t axis = -1);
  /// The network's first output or, if a sigmoid or a softmax gave that, the logits of those probabilities.
  Tensor construct(const Values& inputs) const;

 private:
  Cell& network_;
  LogitKind kind_;
  std::int64_t axis_;
};

}  // namespace engine::nn
