// Each takes (prediction, label), and computes in float32 or wider whatever the precision around it.
#pragma once

#include "engine/nn/cell.hpp"

namespace engine::nn {

enum class Reduction : std::uint8_t { none, mean, sum };

struct CrossEntropyOptions {
  /// Whether a label is the number of a class, not a weight for each.
  bool sparse = false;
  Reduction reduction = Reduction::none;
};

/// `-sum(label * log_softmax(logits))` along the last axis.
class SoftmaxCrossEntropyWithLogits : public CellOf<SoftmaxCrossEntropyWithLogits> {
 public:
  explicit SoftmaxCrossEntropyWithLogits(const CrossEntropyOptions& options = {}) : options_(options) {}
  Tensor construct(const Tensor& logits, const Tensor& labels) const;

 private:
  CrossEntropyOptions options_;
};

// In these the label broadcasts to the prediction, or lacks only its last axis of size 1.

class MSELoss : public CellOf<MSELoss> {
 public:
  explicit MSELoss(Reduction reduction = Reduction::mean) : reduction_(reduction) {}
  Tensor construct(const Tensor& prediction, const Tensor& label) const;

 private:
  Reduction reduction_;
};

class L1Loss : public CellOf<L1Loss> {
 public:
  explicit L1Loss(Reduction reduction = Reduction::mean) : reduction_(reduction) {}
  Tensor construct(const Tensor& prediction, const Tensor& label) const;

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

class BCEWithLogitsLoss : public CellOf<BCEWithLogitsLoss> {
 public:
  explicit BCEWithLogitsLoss(BceOptions options = {}) : options_(std::move(options)) {}
  Tensor construct(const Tensor& logits, const Tensor& labels) const;

 private:
  BceOptions options_;
};

}  // namespace engine::nn
