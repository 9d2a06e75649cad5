#include "nn/fitting_replay.hpp"

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "ir/control_ops.hpp"
#include "ops/fitting_branch.hpp"
#include "trace/eager.hpp"

namespace engine::detail {

void FittingReplay::run(const Node& node) {
  if (Recorder::current() == nullptr) return Replay::run(node);
  if (!node.is(op::branch) || ir().type(node.inputs[0]).dtype != DType::boolean) {
    Replay::run(node);
    return evaluate_if_of_sizes(node);
  }
  const OriginScope origin(node.origin);
  const auto arm = [&](std::size_t chosen) { return run(node.blocks[chosen], {}); };
  const auto known = of_sizes_.find(node.inputs[0]);
  const Tensors results = known != of_sizes_.end() ? arm(known->second.item<bool>() ? 1 : 0)
                                                   : fitting_branch(tensor(node.inputs[0]), arm);
  learn_sizes(node, results);
  bind(node.outputs, results);
}

void FittingReplay::evaluate_if_of_sizes(const Node& node) {
  if (node.outputs.size() != 1) return;
  of_sizes_.erase(node.outputs[0]);  // a loop's body is recorded again when its sizes widen
  const auto is_of_sizes = [this](ValueId value) { return of_sizes_.contains(value); };
  const Shape shape = tensor(node.outputs[0]).shape();
  if (!(node.is(op::sizes_as_tensor) || std::ranges::any_of(node.inputs, is_of_sizes)) || !node.op->dtypes ||
      node.op->has_effect || node.op->is_pinned || !shape.is_static() ||
      std::cmp_greater(shape.count().value(), max_rank))
    return;
  Tensors inputs;
  for (const ValueId input : node.inputs) {
    // A weight may change, and is bound to a parameter.
    const ValueInfo& info = ir().values[input];
    if (!is_of_sizes(input) && (!info.constant.defined() || is_variable(tensor(input)))) return;
    inputs.push_back(is_of_sizes(input) ? of_sizes_.at(input) : info.constant);
  }
  const Attributes attributes = attributes_of(node);
  std::set<std::string> symbols;
  attributes.collect_symbols(symbols);
  try {
    if (symbols.empty()) of_sizes_.emplace(node.outputs[0], evaluate(*node.op, inputs, attributes)[0]);
  } catch (const Error&) {
    // The node reports it if it ever runs.
  }
}

}  // namespace engine::detail
