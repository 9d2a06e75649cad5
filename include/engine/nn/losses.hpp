// Each takes (prediction, label), and computes in float32 or wider whatever the precision around it.
#pragma once

#include "engine/nn/cell.hpp"

namespace engine::nn {

enum class Reduction : std::uint8_t { none, mean, sum };

/// A class number or a binary label that stands for none. Its loss is zero, and a mean leaves it out.
inline constexpr std::int64_t ignored_label = -100;

struct CrossEntropyOptions {
  /// Whether a label is the number of a class, not a weight for each.
  bool sparse = false;
  Reduction reduction = Reduction::none;
};

/// `-sum(label * log_softmax(logits))` along the last axis. A class with the label 0 may have a logit of
/// -inf.
class SoftmaxCrossEntropyWithLogits : public CellOf<SoftmaxCrossEntropyWithLogits> {
 public:
  explicit SoftmaxCrossEntropyWithLogits(const CrossEntropyOptions& options = {}) : options_(options) {}
  Tensor construct(const Tensor& logits, const Tensor& labels) const;
  Reduction reduction() const { return options_.reduction; }

 private:
  CrossEntropyOptions options_;
};

// In these the label differs from the prediction only by last axes of size 1, or broadcasts to it. [n]
// against [n, n] could mean rows or columns, and is refused.

class MSELoss : public CellOf<MSELoss> {
 public:
  explicit MSELoss(Reduction reduction = Reduction::mean) : reduction_(reduction) {}
  Tensor construct(const Tensor& prediction, const Tensor& label) const;
  Reduction reduction() const { return reduction_; }

 private:
  Reduction reduction_;
};

class L1Loss : public CellOf<L1Loss> {
 public:
  explicit L1Loss(Reduction reduction = Reduction::mean) : reduction_(reduction) {}
  Tensor construct(const Tensor& prediction, const Tensor& label) const;
  Reduction reduction() const { return reduction_; }

 private:
  Reduction reduction_;
};

struct BceOptions {
  Reduction reduction = Reduction::mean;
  /// Multiplies each element's loss.
  Tensor weight{};
  /// Multiplies the part of it that is for a label of 1.
  Tensor pos_weight{};
};

/// Labels lie in [0, 1].
class BCEWithLogitsLoss : public CellOf<BCEWithLogitsLoss> {
 public:
  explicit BCEWithLogitsLoss(BceOptions options = {}) : options_(std::move(options)) {}
  Tensor construct(const Tensor& logits, const Tensor& labels) const;
  Reduction reduction() const { return options_.reduction; }

 private:
  BceOptions options_;
};

enum class LogitKind : std::uint8_t {
  classes,  // for a softmax along the last axis
  binary,   // each for a sigmoid
};

/// A network's first output or, if a sigmoid or a softmax gave that, the logits of those probabilities.
class Logits : public CellOf<Logits> {
 public:
  Logits(const Held<Cell>& network, LogitKind kind);
  Tensor construct(const Values& inputs) const;

 private:
  Cell& network_;
  LogitKind kind_;
};

}  // namespace engine::nn
