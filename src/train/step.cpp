#include "engine/train/step.hpp"

#include "core/fail.hpp"
#include "nn/cell_state.hpp"
#include "nn/labels.hpp"
#include "nn/logits.hpp"
#include "train/stepper.hpp"

namespace engine::train {

using namespace detail;

WithLossCell::WithLossCell(const Held<Cell>& backbone, const Held<Cell>& loss_fn)
    : CellOf({.auto_prefix = false}),
      backbone_(child("backbone", backbone)),
      loss_fn_(child("loss_fn", loss_fn)) {
  inherit_jit_config(*this, backbone_);
  // Seeing an eager call's last operator takes a tape, under which no graph runs compiled.
  set_compiled(state_of(backbone_).is_compiled && LossTraits(loss_fn).logits);
}

Tensor WithLossCell::construct(const Values& inputs_and_label) const {
  if (inputs_and_label.size() < 2)
    fail("a loss function needs the data and then a label, got {} inputs", inputs_and_label.size());
  const Values inputs(inputs_and_label.begin(), inputs_and_label.end() - 1);
  const LossTraits loss(loss_fn_);
  const Value output = loss.logits
                           ? Value(Prediction(backbone_, inputs).logits(*loss.logits, loss.class_axis))
                           : backbone_.invoke(inputs);
  return loss_fn_.invoke(Value::list(output, inputs_and_label.back()));
}

TrainOneStepCell::TrainOneStepCell(const Held<Cell>& network, const Held<optim::Optimizer>& optimizer,
                                   double sens, const StepOptions& options)
    : CellOf({.auto_prefix = false}),
      stepper_(std::make_shared<Stepper>(*this, network, optimizer, std::nullopt, options, sens)) {}

Tensor TrainOneStepCell::construct(const Values& inputs) const { return std::get<0>(stepper_->run(inputs)); }

void TrainOneStepCell::update_in_next_call() const { stepper_->update_in_next_call(); }

TrainOneStepWithLossScaleCell::TrainOneStepWithLossScaleCell(const Held<Cell>& network,
                                                             const Held<optim::Optimizer>& optimizer,
                                                             const LossScaleManager& scale,
                                                             const StepOptions& options)
    : CellOf({.auto_prefix = false}),
      stepper_(std::make_shared<Stepper>(*this, network, optimizer, scale, options)) {}

std::tuple<Tensor, Tensor, Tensor> TrainOneStepWithLossScaleCell::construct(const Values& inputs) const {
  return stepper_->run(inputs);
}

void TrainOneStepWithLossScaleCell::update_in_next_call() const { stepper_->update_in_next_call(); }

}  // namespace engine::train
