#include "trace/replay.hpp"

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "ir/control_ops.hpp"
#include "ir/stacks.hpp"
#include "trace/variables.hpp"

namespace engine::detail {

Tensor Replay::tensor(ValueId value) const {
  if (const auto found = tensors_.find(value); found != tensors_.end()) return found->second;
  const Tensor& constant = ir_->values[value].constant;
  if (!constant.defined()) return Recorder::current()->tensor(value);
  return mode().precision != nullptr ? mode().precision->constant(constant) : constant;
}

Tensors Replay::tensors(const ValueIds& values) const {
  Tensors all;
  for (const ValueId value : values) all.push_back(tensor(value));
  return all;
}

void Replay::bind(const ValueIds& values, const Tensors& all) {
  for (std::size_t i = 0; i < values.size(); ++i) bind(values[i], all[i]);
}

Tensors Replay::run(const Tensors& inputs) {
  const ValueIds& parameters = ir_->main.parameters;
  if (inputs.size() != parameters.size())
    fail<TypeError>("expected {} inputs ({}), got {}", parameters.size(), join(ir_->input_names),
                    inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& expected = ir_->type(parameters[i]);
    const TensorType& given = inputs[i].type();
    const bool is_cast =
        mode().precision != nullptr && is_floating(given.dtype) && is_floating(expected.dtype);
    if (given.dtype != expected.dtype && !is_cast)
      fail<TypeError>("input '{}': expected {}, got {}; the dtype differs", ir_->input_names[i], expected,
                      given);
    if (expected.shape.has_rank() && expected.shape.size() != given.shape.size())
      fail("input '{}': expected {}, got {}; the rank differs", ir_->input_names[i], expected, given);
    for (std::size_t axis = 0; axis < expected.shape.size(); ++axis) {
      const Dim& size = expected.shape[axis];
      if (!size.symbol().empty()) sizes_.emplace(size.symbol(), given.shape[axis]);
      if ((size.is_static() || !size.symbol().empty()) && differ(size.substitute(sizes_), given.shape[axis]))
        fail("input '{}': expected {}, got {}; axis {} must have size {}", ir_->input_names[i], expected,
             given, axis, size.substitute(sizes_));
    }
  }
  for_each_node(ir_->main, [&](const Node& node) { copies_reads_ = copies_reads_ || node.is(op::assign); });
  const std::shared_ptr<Stacks> stacks = Stacks::eager();
  return run(ir_->main, inputs);
}

Tensors Replay::run(const Block& block, const Tensors& arguments) {
  bind(block.parameters, arguments);
  for (const Node& node : block.nodes) run(node);
  return tensors(block.results);
}

void Replay::run(const Node& node) {
  if (node.is(op::enter)) return enter(node, tensors(node.inputs));
  if (node.is(op::leave)) {
    TensorsFunction backward;
    if (!node.blocks.empty()) {
      backward = [inner = for_nodes({&node, 1}), &node](const Tensors& arguments) {
        return Replay(inner).run(node.blocks[0], arguments);
      };
    }
    return leave(node, tensors({node.inputs.begin() + 1, node.inputs.end()}), backward);
  }
  std::string label = node_label(*ir_, node);
  const OriginScope origin(node.origin || Recorder::current() == nullptr ? node.origin : make_origin(label));
  const auto compute = [&] { return results_of(node); };
  const Tensors results = label.empty() ? compute() : with_context(compute, [&] { return label; });
  learn_sizes(node, results);
  bind(node.outputs, results);
}

Replay Replay::for_nodes(std::span<const Node> nodes) const {
  Replay inner(ir_);
  inner.sizes_ = sizes_;
  inner.copies_reads_ = copies_reads_;
  for (const Node& node : nodes) {
    for_each_use(node, [&](ValueId value) {
      if (const auto found = tensors_.find(value); found != tensors_.end()) inner.tensors_.insert(*found);
    });
  }
  return inner;
}

void Replay::enter(const Node& node, const Tensors& inputs) {
  const GradientRegion region(inputs, node.attributes.get(attr::always));
  regions_.insert_or_assign(node.outputs[0], region);
  bind(node.outputs[0], region.token);
  bind({node.outputs.begin() + 1, node.outputs.end()}, region.inputs);
}

void Replay::leave(const Node& node, const Tensors& outputs, const TensorsFunction& backward) {
  const GradientRegion& region = regions_.at(node.inputs[0]);
  bind(node.outputs, node.attributes.get(attr::recompute) ? region.leave_to_recompute(outputs)
                                                          : region.leave(outputs, backward));
}

Tensors Replay::results_of(const Node& node) {
  if (node.is(op::while_loop)) return run_loop(node);
  const Tensors inputs = tensors(node.inputs);
  if (node.is(op::branch))
    return branch(inputs[0], node.blocks.size(), [&](std::size_t arm) { return run(node.blocks[arm], {}); });
  if (node.is(op::measure)) return measure(inputs[0]);
  if ((node.is(op::push) || node.is(op::push_rows)) && mode().precision != nullptr) {
    // It is popped as the dtype that the graph has.
    Tensors pushed = inputs;
    pushed.back() = mode().precision->state(pushed.back(), ir_->type(node.inputs.back()).dtype);
    return engine::apply(*node.op, pushed);
  }
  if (node.is(op::assign)) {
    const PrecisionPolicy* policy = mode().precision;
    overwrite(inputs[0], policy != nullptr ? policy->state(inputs[1], inputs[0].dtype()) : inputs[1]);
    return {};
  }
  if (node.is(op::read)) {
    if (Recorder* recorder = Recorder::current()) return {recorder->tensor(recorder->value_of(inputs[0]))};
    return {copies_reads_ ? inputs[0].clone() : inputs[0]};
  }
  return engine::apply(*node.op, inputs, attributes_of(node));
}

Tensors Replay::run_loop(const Node& node) {
  const auto run_block = [&](std::size_t block, const Tensors& state) {
    learn_sizes(node, state);
    return run(node.blocks[block], state);
  };
  return loop([&](const Tensors& state) { return run_block(0, state)[0]; },
              [&](const Tensors& state) { return run_block(1, state); }, tensors(node.inputs));
}

void Replay::learn_sizes(const Node& node, const Tensors& results) {
  for (const LateSize& size : late_sizes(*ir_, node))
    sizes_[size.symbol] = results[size.output].shape()[size.axis];
}

}  // namespace engine::detail
