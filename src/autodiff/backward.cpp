#include "autodiff/backward.hpp"

#include <algorithm>

#include "autodiff/activity.hpp"
#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ir/control_ops.hpp"
#include "ops/families.hpp"
#include "trace/replay.hpp"
#include "trace/variables.hpp"

namespace engine::detail {
namespace {

void require_rank(const TensorType& type) {
  if (!type.shape.has_rank())
    fail<UnsupportedError>(
        "a compiled gradient needs every rank, but a {} has none; make the branches agree in rank", type);
}

/// What a rule gave for an input, as that input's type.
Tensor fitted(const Tensor& gradient, const TensorType& input) {
  require_broadcasts_to(input.shape, gradient.shape(), "the gradient rule's result is too small: the input");
  return cast(sum_to(gradient, input.shape), input.dtype);
}

}  // namespace

Backward::Backward(Tape& tape, const ValueIds& roots)
    : Backward(tape.ir(), pointers_to(tape.nodes()), roots, false) {
  tape_ = &tape;
}

Backward::Backward(const Ir& ir, Nodes nodes, const ValueIds& roots, bool reports_use)
    : ir_(ir), nodes_(std::move(nodes)), active_(find_active(ir, nodes_, roots)) {
  if (!reports_use) return;
  const auto note_read = [&](const Node& node) {
    if (node.is(op::read)) weights_.insert({node.inputs[0], node.outputs[0]});
  };
  for (const Node* node : nodes_) {
    note_read(*node);
    for (const Block& block : node->blocks) for_each_node(block, note_read);
  }
}

TensorType Backward::gradient_type(ValueId value) const {
  const TensorType& type = ir_.type(value);
  return can_be_levels(type.dtype) && is_active(value) ? TensorType{DType::float32, type.shape} : type;
}

void Backward::seed(ValueId value, const Tensor& gradient) {
  if (!is_active(value)) return;
  const TensorType type = gradient_type(value);
  require_rank(type);
  // A branch's output may have a symbol where the arm's result has a number.
  const Tensor shaped = gradient.shape() == type.shape ? gradient : reshape(gradient, type.shape);
  sum_for(value).add({is_floating(shaped.dtype()) ? shaped : cast(shaped, type.dtype)});
}

std::optional<Contribution> Backward::gradient(ValueId root) {
  return sums_.contains(root) ? std::optional(sum_for(root).total()) : std::nullopt;
}

Tensor Backward::gradient_or_zeros(ValueId root) {
  return sums_.contains(root) ? sum_for(root).total().or_zeros() : broadcast_zeros(gradient_type(root));
}

Tensor Backward::primal(ValueId value) const {
  if (const auto found = recomputed_.find(value); found != recomputed_.end()) return found->second;
  return tape_ != nullptr ? ir_.values[value].constant : Recorder::current()->tensor(value);
}

Tensors Backward::primals(std::span<const ValueId> values) const {
  Tensors all;
  for (const ValueId value : values) all.push_back(primal(value));
  return all;
}

Tensor Backward::take(ValueId value) {
  Tensor total = gradient_or_zeros(value);
  sums_.erase(value);
  return total;
}

Tensors Backward::take_all(std::span<const ValueId> values) {
  Tensors all;
  for (const ValueId value : values) all.push_back(take(value));
  return all;
}

void Backward::run(const Nodes& nodes) {
  for (std::size_t i = nodes.size(); i-- > 0;) {
    Node& node = *nodes[i];
    if (node.is(op::leave) && node.attributes.get(attr::recompute)) {
      std::size_t first = i;
      while (!nodes[first]->is(op::enter) || nodes[first]->outputs[0] != node.inputs[0]) --first;
      recomputing_.insert(node.inputs[0]);
      recompute(std::span(nodes).subspan(first, i - first), node.inputs);
    }
    const auto describe = [&] {
      const std::string label = node_label(ir_, node);
      return fmt::format("the gradient of {}{}", label.empty() ? node.op->name : label,
                         node.origin ? " (" + *node.origin + ")" : "");
    };
    const OriginScope origin(tape_ == nullptr ? make_origin(describe()) : nullptr);
    with_context([&] { through(node); }, describe);
    for (const ValueId output : node.outputs) recomputed_.erase(output);  // frees it, in eager mode
  }
}

void Backward::through(Node& node) {
  if (node.is(op::enter)) return through_enter(node);
  if (std::ranges::none_of(node.outputs, [&](ValueId output) { return sums_.contains(output); })) return;
  if (node.is(op::leave)) return through_leave(node);
  if (node.is(op::branch)) return through_branch(node);
  if (node.is(op::while_loop)) return through_loop(node);
  if (node.is(op::read)) return sum_for(node.inputs[0]).add(sums_.extract(node.outputs[0]).mapped().total());
  through_operator(node);
}

void Backward::through_operator(const Node& node) {
  for (const ValueId input : node.inputs) require_rank(ir_.type(input));
  const Tensors output_gradients = take_all(node.outputs);
  if (node.is(op::slice)) {
    if (const std::optional<SlicedRange> range =
            sliced_range(ir_.type(node.inputs[0]).shape, node.attributes))
      return sum_for(node.inputs[0]).add_slice(*range, output_gradients[0]);
  }
  if (node.is(op::gather) && is_active(node.inputs[0]) && is_floating(output_gradients[0].dtype())) {
    const std::size_t axis = ir_.type(node.inputs[0]).shape.axis(node.attributes.get(attr::axis));
    return sum_for(node.inputs[0]).add_gathered(axis, primal(node.inputs[1]), output_gradients[0]);
  }
  const Op& op = *node.op;
  if (!op.gradient && !op.decompose) {
    fail<UnsupportedError>(
        "the operator '{}' has no gradient rule; give it one, or put stop_gradient around its inputs",
        op.name);
  }
  const Tensors inputs = primals(node.inputs);
  const Tensors outputs = primals(node.outputs);
  GradientCall call{inputs, outputs, output_gradients, node.attributes, {}};
  for (const ValueId input : node.inputs) call.wanted.push_back(is_active(input));
  const Tensors gradients = op.gradient ? op.gradient(call) : gradient_by_parts(op, call);
  for (std::size_t i = 0; i < std::min(gradients.size(), inputs.size()); ++i) {
    if (call.wanted[i] && gradients[i].defined())
      sum_for(node.inputs[i])
          .add({fitted(gradients[i], {gradient_type(node.inputs[i]).dtype, inputs[i].shape()})});
  }
}

void Backward::through_leave(const Node& node) {
  if (!node.attributes.get(attr::recompute)) {
    Tensors gradients;
    for (const ValueId output : node.outputs) gradients.push_back(gradient_or_zeros(output));
    customs_[node.inputs[0]] = {&node, std::move(gradients)};
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (sums_.contains(node.outputs[i])) seed(node.inputs[i + 1], take(node.outputs[i]));
  }
}

void Backward::through_enter(const Node& node) {
  const ValueId token = node.outputs[0];
  const std::span<const ValueId> entered = std::span(node.outputs).subspan(1);
  recomputing_.erase(token);
  const auto custom = customs_.extract(token);
  if (custom.empty() || !is_active(token)) {
    for (std::size_t i = 0; i < entered.size(); ++i) {
      if (sums_.contains(entered[i])) seed(node.inputs[i], take(entered[i]));
    }
    return;
  }
  const auto& [leave, output_gradients] = custom.mapped();
  Tensors arguments = primals(node.inputs);
  for (const Tensors& more : {primals(leave->outputs), output_gradients, take_all(entered)})
    arguments.insert(arguments.end(), more.begin(), more.end());
  const Tensors gradients = tape_ != nullptr ? tape_->custom_gradients.at(token)(arguments)
                                             : Replay(ir_).run(leave->blocks[0], arguments);
  for (std::size_t i = 0; i < entered.size(); ++i) seed(node.inputs[i], gradients[i]);
}

void Backward::recompute(std::span<Node* const> nodes, const ValueIds& kept) {
  const auto is_kept = [&](ValueId value) {
    return tape_ != nullptr ? primal(value).defined() : std::ranges::count(kept, value) > 0;
  };
  // Without the barriers, the copies would be merged with the originals.
  std::unordered_map<ValueId, Tensor> copies;
  for (const Node* node : nodes) {
    if (!can_recompute(*node) || std::ranges::all_of(node->outputs, is_kept)) continue;
    Tensors inputs;
    for (const ValueId input : node->inputs) {
      Tensor& copy = copies[input];
      if (!copy.defined()) copy = primal(input).is_traced() ? barrier(primal(input)) : primal(input);
      inputs.push_back(copy);
    }
    const Tensors outputs = engine::apply(*node->op, inputs, node->attributes);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      recomputed_[node->outputs[i]] = copies[node->outputs[i]] = outputs[i];
  }
}

}  // namespace engine::detail
