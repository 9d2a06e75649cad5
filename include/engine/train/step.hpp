/// @file
/// One training step as a cell. Calls run compiled: forward, backward and update are one graph.
#pragma once

#include "engine/train/loss_scale.hpp"
#include "engine/train/optimizer.hpp"

namespace engine {
namespace detail {
class Stepper;
}

namespace train {

/// Joins a network and a loss function in one cell. If the network ends in a sigmoid or a softmax, a loss
/// that takes logits is given those, so that the activation is applied once.
class WithLossCell : public nn::CellOf<WithLossCell> {
 public:
  /// Wraps both cells, whose parameters keep their names.
  WithLossCell(const Held<Cell>& backbone, const Held<Cell>& loss_fn);
  /// `loss_fn(backbone(inputs...), label)`, where the label is the last argument.
  Tensor construct(const Values& inputs_and_label) const;

 private:
  Cell& backbone_;
  Cell& loss_fn_;
};

/// The trainable parameters that get no gradient from the network's first output, whichever branches run, for
/// inputs of these types. An optimizer's weight decay would still shrink them.
Parameters unused_params(nn::Cell& network, const Tensors& inputs);

/// How a training step accumulates and clips its gradients.
struct StepOptions {
  /// Updates once in this many calls, with the mean of their gradients. If that is not finite, the update is
  /// skipped.
  std::int64_t accumulation_steps = 1;
  /// Changes the unscaled gradients before they are clipped, for example with `clip_by_value`.
  std::function<Tensors(const Tensors&)> transform_gradients{};
  /// Limits the joint Euclidean norm of the gradients, as `clip_by_global_norm` does.
  std::optional<double> clip_norm{};
};

/// One training step, compiled as one graph. It differentiates the network's result, or the first of them,
/// and updates the optimizer's parameters. A gradient that is not finite is a RuntimeError, and leaves them
/// and the optimizer's state as they were.
class TrainOneStepCell : public nn::CellOf<TrainOneStepCell> {
 public:
  /// `network` returns the loss, as a WithLossCell does. `sens` multiplies the gradients.
  TrainOneStepCell(const Held<Cell>& network, const Held<optim::Optimizer>& optimizer, double sens = 1,
                   const StepOptions& options = {});
  /// Takes a step on the network's inputs, and returns the loss before the update.
  Tensor construct(const Values& inputs) const;
  /// Makes the next call update, however few gradients it has accumulated. Call it before the last step.
  void update_in_next_call() const;

 private:
  std::shared_ptr<const detail::Stepper> stepper_;
};

/// A training step like TrainOneStepCell with a scaled loss, for float16. If a gradient is not finite the
/// update is skipped, unless the LossScaleManager says otherwise.
class TrainOneStepWithLossScaleCell : public nn::CellOf<TrainOneStepWithLossScaleCell> {
 public:
  /// `network` returns the loss, as a WithLossCell does. The step updates the state of `scale`.
  TrainOneStepWithLossScaleCell(const Held<Cell>& network, const Held<optim::Optimizer>& optimizer,
                                const LossScaleManager& scale, const StepOptions& options = {});
  /// Takes a step, and returns the loss, whether the gradients overflowed, and the scale that was used.
  std::tuple<Tensor, Tensor, Tensor> construct(const Values& inputs) const;
  /// Makes the next call update, however few gradients it has accumulated. Call it before the last step.
  void update_in_next_call() const;

 private:
  std::shared_ptr<const detail::Stepper> stepper_;
};

}  // namespace train
}  // namespace engine
