#pragma once

#include <map>
#include <string>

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

/// How often the label, a class number or one-hot, is among the `top` highest scores of the last axis. Of
/// equal scores the earlier is the higher. A single score is a logit for class 1. Rows with the label -100
/// do not count.
class Accuracy : public MeanMetric {
 public:
  /// Top-1 accuracy by default; `Accuracy(5)` is top-5.
  explicit Accuracy(std::int64_t top = 1);
  bool takes_logits() const override { return true; }

 private:
  Tensor terms(const Tensor& prediction, const Tensor& label) const override;

  std::int64_t top_;
};

/// How often a score, as a logit of its own, agrees with its label of 0 or 1. Labels of -100 do not count.
class BinaryAccuracy : public MeanMetric {
 public:
  bool takes_logits() const override { return true; }

 private:
  Tensor terms(const Tensor& prediction, const Tensor& label) const override;
};

/// The mean absolute error, over all elements of all batches.
class MAE : public MeanMetric {
  Tensor terms(const Tensor& prediction, const Tensor& label) const override;
};

/// The mean squared error, over all elements of all batches.
class MSE : public MeanMetric {
  Tensor terms(const Tensor& prediction, const Tensor& label) const override;
};

}  // namespace engine::train
