// How `Model` gets one rank's result for a batch, however its rows and labels are divided between the ranks.
#pragma once

#include "engine/train/model.hpp"
#include "nn/labels.hpp"
#include "train/batch_feed.hpp"
#include "train/process_group.hpp"
#include "train/stepper.hpp"

namespace engine::detail {

/// The rows of a batch on this rank and on all. A row counts as much as the loss heeds of its labels.
struct BatchRows {
  /// All members of the group must call this.
  BatchRows(const ProcessGroup& ranks, const BatchFeed::Batch& batch, const LossTraits& loss);

  double own;
  double all;
  double own_counted;
  double all_counted;
};

/// The loss of the whole batch as one number, given this rank's. All members of the group must call this.
double loss_of_batch(const ProcessGroup& ranks, const Tensor& own, const BatchRows& rows,
                     const LossTraits& loss);

class ModelStep : public nn::CellOf<ModelStep> {
 public:
  struct Outcome {
    BatchRows rows;
    double loss;
    bool overflow = false;
    double loss_scale = 1;
  };

  /// `loss_fn` may be missing.
  ModelStep(const Held<Cell>& network, const Held<Cell>& loss_fn, const Held<optim::Optimizer>& optimizer,
            const train::ModelOptions& options);

  /// Trains on a batch, after which nothing stays accumulated if it `is_last`.
  Outcome take(const ProcessGroup& ranks, const BatchFeed::Batch& batch, bool is_last);
  const Stepper& stepper() const { return stepper_; }

  Tensors construct(const Values& columns) const;

 private:
  bool is_sum_of_rows(const Tensor& loss, const Values& columns) const;

  LossTraits loss_;
  Stepper stepper_;
  // For the next data-parallel step.
  Parameter has_rows_{Tensor::scalar(1.0F), {}, false};
  Parameter share_{Tensor::scalar(1.0F), {}, false};
};

}  // namespace engine::detail
