#pragma once

#include "engine/train/step.hpp"

namespace engine::detail {

/// The training step that each step cell takes.
class Stepper {
 public:
  /// Makes `step` a compiled cell with the two as its children, and with this state as its parameters.
  Stepper(nn::Cell& step, const Held<nn::Cell>& network, const Held<optim::Optimizer>& optimizer,
          std::optional<train::LossScaleManager> scale, train::StepOptions options, double sens = 1);

  /// The loss, whether the update was skipped, and the loss scale. `weight_of(loss)` multiplies the
  /// gradients.
  std::tuple<Tensor, Tensor, Tensor> run(const Values& inputs,
                                         const std::function<Tensor(const Tensor&)>& weight_of = {}) const;
  void update_in_next_call() const;

  bool scales_loss() const { return scale_.has_value(); }
  bool accumulates() const { return calls_.defined(); }

 private:
  struct Gradients;

  Parameters state() const;
  Tensor accumulate(const Gradients& gradients, const Tensor& scale) const;
  Tensor update(const Gradients& gradients, const Tensor& scale, const Tensor& share) const;
  void optimize(Gradients gradients, Tensor factor) const;

  nn::Cell& network_;
  optim::Optimizer& optimizer_;
  double sens_;
  std::optional<train::LossScaleManager> scale_;
  train::StepOptions options_;
  mutable bool is_compared_ = false;  // with the other ranks, which may not trace again when this one does
  Parameter calls_;                   // since the last update
  Parameter is_last_call_;
  Parameters sums_;
  Parameters used_;
};

}  // namespace engine::detail
