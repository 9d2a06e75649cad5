#include "nn/logits.hpp"

#include <algorithm>
#include <unordered_set>

#include "engine/ops/activation.hpp"
#include "engine/ops/elementwise.hpp"
#include "ir/control_ops.hpp"
#include "nn/cell_state.hpp"
#include "nn/producers.hpp"
#include "ops/families.hpp"
#include "trace/tracer.hpp"

namespace engine {
namespace detail {
namespace {

bool is_activation(const Node& node) { return node.is(op::sigmoid) || node.is(op::softmax); }

/// Whether the result has only elements of the first input.
bool moves_elements(const Node& node) { return node.op->view || node.is(op::gather) || node.is(op::cast); }

/// The values whose elements this one has, or none if the node computes others.
ValueIds sources_of(ValueId value, const Node& node, const Producers& producers) {
  if (moves_elements(node)) return {node.inputs[0]};
  if (node.is(op::concat)) return node.inputs;
  const auto output = std::ranges::find(node.outputs, value) - node.outputs.begin();
  if (node.is(op::leave)) return {node.inputs[output + 1]};
  ValueIds results;
  if (node.is(op::branch) || node.is(op::call) || node.is(op::vmap)) {
    for (const Block* block : producers.blocks_of(node)) results.push_back(block->results[output]);
  }
  return results;
}

bool comes_from_activations(ValueId output, const Ir& ir, const Producers& producers) {
  std::unordered_set<ValueId> seen;
  for (ValueIds pending{output}; !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    const Node* node = producers.of(value);
    if (node == nullptr || !is_floating(ir.type(value).dtype)) return false;
    if (is_activation(*node) || !seen.insert(value).second) continue;
    const ValueIds sources = sources_of(value, *node, producers);
    if (sources.empty()) return false;
    pending.insert(pending.end(), sources.begin(), sources.end());
  }
  return true;
}

/// A probability that has been rounded to 0 would give an infinite loss.
Tensor bounded_log(const Tensor& x) { return log(maximum(x, std::numeric_limits<float>::min())); }

}  // namespace

Tensor first_output(const Value& outputs) {
  const Tensors all = tensors_in(outputs);
  if (all.empty()) fail<TypeError>("the network returns no tensor");
  return all[0];
}

Prediction::Prediction(nn::Cell& network, const Values& inputs) {
  if (mode().recorder == nullptr) {
    tape_ = Tape::make();
    for (const Parameter& weight : network.get_parameters()) tape_->watch(weight);
    for (const Value& input : flatten(inputs).leaves) {
      if (input.is_tensor() && input.tensor().defined()) tape_->watch(input);
    }
  }
  const ActiveTape active{tape_.get(), mode().tapes};
  Mode watching = mode();
  if (tape_) watching.tapes = &active;
  const ModeScope scope(watching);
  outputs_ = network.invoke(inputs);

  const Tensor first = first_output(outputs_);
  if (tape_) {
    if (const std::optional<ValueId> value = tape_->find(first))
      look_behind(*value, tape_->ir(), tape_->nodes());
  } else if (Tracer* tracer = Tracer::current()) {
    look_behind(tracer->id_of(first), tracer->ir(), tracer->open_nodes());
  }
}

template <class Nodes>
void Prediction::look_behind(ValueId output, const Ir& ir, const Nodes& nodes) {
  const Producers producers(ir, nodes);
  has_probabilities_ = comes_from_activations(output, ir, producers);
  if (!has_probabilities_) return;
  const Node* node = producers.of(output);
  for (; moves_elements(*node); node = producers.of(node->inputs[0])) {
    if (!node->is(op::cast)) tail_.push_back(*node);
  }
  if (!is_activation(*node)) return tail_.clear();
  tail_.push_back(*node);
  std::ranges::reverse(tail_);
}

Tensor Prediction::tensor(ValueId value) const {
  return tape_ ? tape_->ir().values[value].constant : Recorder::current()->tensor(value);
}

Tensor Prediction::logits(nn::LogitKind kind, std::optional<std::int64_t> class_axis) const {
  if (!has_probabilities_) return first_output(outputs_);
  const ExactScope exact;
  const bool is_binary = kind == nn::LogitKind::binary;
  if (tail_.empty()) {
    const Tensor p = widened(first_output(outputs_));
    return is_binary ? bounded_log(p) - bounded_log(1 - p) : bounded_log(p);
  }

  // From the activation's input, since a saturated probability has lost its gradient.
  Tensor x = widened(tensor(tail_[0].inputs[0]));
  if (tail_[0].is(op::softmax)) {
    const auto axis = tail_[0].attributes.get(attr::axis);
    if (!is_binary && class_axis && tail_.size() == 1 && x.shape().size() > 1 &&
        x.shape().axis(axis) != x.shape().axis(*class_axis))
      fail("the network's softmax has its classes on axis {} of {}, but the loss needs them on {}", axis,
           x.type(), class_axis == -1 ? "the last" : fmt::format("axis {}", *class_axis));
    x = log_softmax(x, axis);
    if (is_binary) x = x - bounded_log(-expm1(x));
  } else if (!is_binary) {
    x = -softplus(-x);
  }
  for (const Node& node : std::span(tail_).subspan(1)) {
    Tensors inputs{x};
    for (const ValueId other : std::span(node.inputs).subspan(1)) inputs.push_back(tensor(other));
    x = engine::apply(*node.op, inputs, node.attributes)[0];
  }
  return x;
}

}  // namespace detail

nn::Logits::Logits(const Held<Cell>& network, LogitKind kind, std::int64_t axis)
    : CellOf({.auto_prefix = false}), network_(child("network", network)), kind_(kind), axis_(axis) {
  detail::inherit_jit_config(*this, network_);
}

Tensor nn::Logits::construct(const Values& inputs) const {
  return detail::Prediction(network_, inputs).logits(kind_, axis_);
}

}  // namespace engine
