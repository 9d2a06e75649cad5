#include "trace/gradient_region.hpp"

#include "core/tensor_detail.hpp"
#include "ir/control_ops.hpp"
#include "trace/tape.hpp"

namespace engine::detail {
namespace {

/// The outputs of a marker: new handles of the same elements, so that it can be told what came through it.
Tensors mark(Node node, const Tensors& inputs, const Tensors& like) {
  Tensors outputs;
  if (Recorder* recorder = Recorder::current()) {
    node.inputs = recorder->values_of(inputs);
    return recorder->add_node(std::move(node), types_of(like));
  }
  for (const Tensor& tensor : like) {
    outputs.push_back(view_of(tensor, tensor.shape(), tensor.strides()));
    set_is_view(outputs.back(), is_view(tensor));
  }
  for (const ActiveTape* active = mode().tapes; active != nullptr; active = active->outer)
    active->tape->note(*node.op, inputs, outputs, node.attributes, true);
  return outputs;
}

Tensors with_first(const Tensor& first, Tensors rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

/// Calls `visit` with each tape that saw the region being entered, and its token there.
template <class Visit>
void for_each_tape(const Tensor& token, const Visit& visit) {
  for (const ActiveTape* active = mode().tapes; active != nullptr; active = active->outer) {
    if (const std::optional<ValueId> value = active->tape->find(token)) visit(*active->tape, *value);
  }
}

}  // namespace

GradientRegion::GradientRegion(const Tensors& given, bool always) {
  inputs = mark({.op = &builtin(op::enter), .attributes = {attr::always(always)}}, given,
                with_first(Tensor::scalar(0.0F), given));
  token = inputs[0];
  inputs.erase(inputs.begin());
}

Tensors GradientRegion::leave(const Tensors& outputs, const TensorsFunction& backward) const {
  Node node{.op = &builtin(op::leave), .attributes = {attr::recompute(false)}};
  if (Recorder* recorder = Recorder::current(); recorder != nullptr) {
    TensorTypes types;
    for (const Tensors* part : {&inputs, &outputs, &outputs, &inputs}) {
      for (const Tensor& tensor : *part) types.push_back(tensor.type());
    }
    // It runs in the backward pass, which only the differentiations around this one see.
    const ModeScope scope({recorder, nullptr, nullptr, mode().differentiations - 1});
    node.blocks.push_back(recorder->record_block(types, backward));
  }
  for_each_tape(token, [&](Tape& tape, ValueId value) { tape.custom_gradients[value] = backward; });
  return mark(std::move(node), with_first(token, outputs), outputs);
}

Tensors GradientRegion::leave_to_recompute(const Tensors& outputs) const {
  Tensors left = mark({.op = &builtin(op::leave), .attributes = {attr::recompute(true)}},
                      with_first(token, outputs), outputs);
  if (!outputs.empty()) for_each_tape(token, [](Tape& tape, ValueId value) { tape.release_since(value); });
  return left;
}

}  // namespace engine::detail
