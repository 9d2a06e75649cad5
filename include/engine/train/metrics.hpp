#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/tensor.hpp"
#include "engine/nn/held.hpp"

namespace engine::train {

/// The base of a figure that `Model::eval` accumulates over the batches of a dataset.
class Metric : public Holdable {
 public:
  virtual ~Metric() = default;
  /// Forgets all batches so far.
  virtual void clear() = 0;
  /// Adds one batch, given the network's first output and the labels.
  virtual void update(const Tensor& prediction, const Tensor& label) = 0;
  /// The figure for the batches since `clear`.
  virtual double eval() const = 0;
  /// Whether Model should pass logits to `update` when the network ends in a sigmoid or a softmax.
  virtual bool takes_logits() const { return false; }
  /// Tells EarlyStopping and ReduceLROnPlateau which way is better, if that is known.
  virtual std::optional<bool> is_higher_better() const { return std::nullopt; }
};

/// Metrics by the name under which `Model::eval` reports each.
using Metrics = std::map<std::string, Held<Metric>>;

/// The mean, over all batches, of the elements that `terms` gives for each.
class MeanMetric : public Metric {
 public:
  void clear() final;
  void update(const Tensor& prediction, const Tensor& label) final;
  double eval() const final;

 private:
  virtual Tensor terms(const Tensor& prediction, const Tensor& label) const = 0;

  double total_ = 0;
  std::int64_t count_ = 0;
};

/// Where a metric finds the classes, and which label stands for none.
struct ClassOptions {
  std::int64_t axis = -1;  ///< For [batch, classes, height, width] give 1.
  std::int64_t ignore_index = -100;
};

/// How often the label, a class number or one-hot, is among the `top` highest scores of the class axis. Of
/// equal scores the earlier is the higher. A single score is a logit for class 1. Ignored labels
/// do not count.
class Accuracy : public MeanMetric {
 public:
  /// Top-1 accuracy by default; `Accuracy(5)` is top-5.
  explicit Accuracy(std::int64_t top = 1, const ClassOptions& classes = {});
  bool takes_logits() const override { return true; }
  std::optional<bool> is_higher_better() const override { return true; }

 private:
  Tensor terms(const Tensor& prediction, const Tensor& label) const override;

  std::int64_t top_;
  ClassOptions classes_;
};

/// How often a score, as a logit of its own, agrees with its label of 0 or 1. Labels of -100 do not count.
class BinaryAccuracy : public MeanMetric {
 public:
  bool takes_logits() const override { return true; }
  std::optional<bool> is_higher_better() const override { return true; }

 private:
  Tensor terms(const Tensor& prediction, const Tensor& label) const override;
};

/// The mean absolute error, over all elements of all batches.
class MAE : public MeanMetric {
  std::optional<bool> is_higher_better() const override { return false; }
  Tensor terms(const Tensor& prediction, const Tensor& label) const override;
};

/// The mean squared error, over all elements of all batches.
class MSE : public MeanMetric {
  std::optional<bool> is_higher_better() const override { return false; }
  Tensor terms(const Tensor& prediction, const Tensor& label) const override;
};

/// How the figures of several classes become one.
enum class Average : std::uint8_t {
  macro,     ///< The mean over the classes that occur.
  weighted,  ///< The mean in which each class counts as often as it is the label.
  micro,     ///< The figure of all classes' decisions together.
};

/// The options of Precision, Recall, F1 and AUC.
struct ScoreOptions {
  Average average = Average::macro;
  std::optional<std::int64_t> of_class{};  ///< Gives the figure of this class alone.
  /// Each score is a logit of its own, with a label of 0 or 1. A single score per row always is.
  bool multi_label = false;
  std::int64_t axis = -1;  ///< That of the classes.
  std::int64_t ignore_index = -100;
};

/// The base of the metrics that score each class against the rest, as scikit-learn does. They take labels as
/// Accuracy does. The predicted class has the highest score; a logit of its own predicts its class above 0.
class ClassMetric : public Metric {
 public:
  void clear() final { tallies_.clear(); }
  void update(const Tensor& prediction, const Tensor& label) final;
  double eval() const final;
  bool takes_logits() const final { return true; }
  std::optional<bool> is_higher_better() const final { return true; }

 protected:
  /// What was seen of one class.
  struct Tally {
    double hits = 0;
    double predicted = 0;
    double labelled = 0;
    std::vector<std::pair<double, bool>>
        scores{};  ///< With whether each is of this class; only if they are kept.
  };

  /// `keeps_scores` is for a figure that needs more than counts.
  ClassMetric(const ScoreOptions& options, bool keeps_scores)
      : options_(options), keeps_scores_(keeps_scores) {}

 private:
  /// Nothing if the class has no figure.
  virtual std::optional<double> figure(const Tally& tally) const = 0;

  ScoreOptions options_;
  bool keeps_scores_;
  std::vector<Tally> tallies_;
};

/// The share of a class's predictions that are right, or 0 if there are none.
class Precision : public ClassMetric {
 public:
  /// By default the mean over the classes.
  explicit Precision(const ScoreOptions& options = {}) : ClassMetric(options, false) {}

 private:
  std::optional<double> figure(const Tally& tally) const override;
};

/// The share of a class's rows that are predicted as such, or 0 if there are none.
class Recall : public ClassMetric {
 public:
  /// By default the mean over the classes.
  explicit Recall(const ScoreOptions& options = {}) : ClassMetric(options, false) {}

 private:
  std::optional<double> figure(const Tally& tally) const override;
};

/// The harmonic mean of a class's precision and recall.
class F1 : public ClassMetric {
 public:
  /// By default the mean over the classes.
  explicit F1(const ScoreOptions& options = {}) : ClassMetric(options, false) {}

 private:
  std::optional<double> figure(const Tally& tally) const override;
};

/// The area under the ROC curve: how often a row of the class has a higher probability of it than a row of
/// another, with ties as a half. It is exact, and keeps 16 bytes for each score.
class AUC : public ClassMetric {
 public:
  /// By default the mean over the classes.
  explicit AUC(const ScoreOptions& options = {}) : ClassMetric(options, true) {}

 private:
  std::optional<double> figure(const Tally& tally) const override;
};

}  // namespace engine::train
