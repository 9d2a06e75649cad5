// Making inner values outputs. One inside a branch or loop leaves it as a further result, of unknown rank.
#include "passes/fetch.hpp"

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "ir/control_ops.hpp"
#include "passes/passes.hpp"

namespace engine {
namespace detail {
namespace {

class Carrier {
 public:
  Carrier(Ir& ir, const ValueIds& values) : ir_(ir), values_(values), dtype_(ir.type(values[0]).dtype) {}

  bool is_in(const Block& block) const {
    return std::ranges::any_of(block.nodes,
                               [&](const Node& node) { return wanted_output(node) || is_inside(node); });
  }

  /// The latest value at the end of the block, given that at its start.
  ValueId through(Block& block, ValueId latest) {
    for (Node& node : block.nodes) {
      if (is_inside(node))
        latest = node.is(op::branch) ? through_branch(node, latest) : through_loop(node, latest);
      latest = wanted_output(node).value_or(latest);
    }
    return latest;
  }

  ValueId nothing() {
    const Tensor empty = Tensor::empty({0}, dtype_);
    return ir_.add_value({.type = {empty.type()}, .constant = empty});
  }

 private:
  std::optional<ValueId> wanted_output(const Node& node) const {
    const auto found = std::ranges::find_first_of(node.outputs, values_);
    return found == node.outputs.end() ? std::nullopt : std::optional(*found);
  }

  bool is_inside(const Node& node) const {
    if (node.is(op::while_loop)) return is_in(node.blocks[1]);
    return node.is(op::branch) &&
           std::ranges::any_of(node.blocks, [&](const Block& arm) { return is_in(arm); });
  }

  ValueId of_any_shape() { return ir_.add_value({{{dtype_, Shape::unranked()}}}); }

  ValueId through_branch(Node& node, ValueId latest) {
    for (Block& arm : node.blocks) arm.results.push_back(through(arm, latest));
    return node.outputs.emplace_back(of_any_shape());
  }

  ValueId through_loop(Node& node, ValueId latest) {
    node.inputs.push_back(latest);
    for (Block& block : node.blocks) block.parameters.push_back(of_any_shape());
    Block& body = node.blocks[1];
    body.results.push_back(through(body, body.parameters.back()));
    return node.outputs.emplace_back(of_any_shape());
  }

  Ir& ir_;
  const ValueIds& values_;
  DType dtype_;
};

std::optional<ValueId> find_in_main(Ir& ir, const std::string& name) {
  const auto found = ir.named_values.find(name);
  if (found == ir.named_values.end()) return std::nullopt;
  const Tensor constant = ir.values[found->second].constant;
  if (!constant.defined() || !is_variable(constant)) return found->second;
  const ValueId value = ir.add_value({{constant.type()}});
  ir.main.nodes.push_back({&builtin(op::read), {found->second}, {value}});
  return value;
}

ValueId find_nested(Ir& ir, const std::string& name) {
  ValueIds values;
  for (ValueId value = 0; value < ir.values.size(); ++value) {
    if (ir.values[value].name == name) values.push_back(value);
  }
  if (values.empty() || name.empty()) fail("the graph has no value named '{}'", name);
  if (std::ranges::any_of(values,
                          [&](ValueId value) { return ir.type(value).dtype != ir.type(values[0]).dtype; }))
    fail<TypeError>("the values named '{}' differ in dtype, so they cannot be one output", name);
  const std::optional<ValueId> value = bring_out(ir, values);
  if (!value)
    fail(
        "'{}' is in a loop's condition, a vmap or a custom gradient, so it cannot be fetched; use tensordump",
        name);
  return *value;
}

/// With calls inlined, and the names of the main block and the weights kept.
Ir inlined(const Ir& ir) {
  Ir lowered = inline_functions(ir);
  lowered.provenance = ir.provenance;
  const auto keep_name = [&](ValueId value) {
    const std::string& name = lowered.values[value].name;
    if (ir.named_values.contains(name)) lowered.named_values.emplace(name, value);
  };
  std::ranges::for_each(lowered.main.parameters, keep_name);
  for (const Node& node : lowered.main.nodes) std::ranges::for_each(node.outputs, keep_name);
  for (ValueId value = 0; value < lowered.values.size(); ++value) {
    if (lowered.values[value].constant.defined()) keep_name(value);
  }
  return lowered;
}

}  // namespace

std::optional<ValueId> bring_out(Ir& ir, const ValueIds& values) {
  Carrier carrier(ir, values);
  if (!carrier.is_in(ir.main)) return std::nullopt;
  return carrier.through(ir.main, carrier.nothing());
}

}  // namespace detail

using namespace detail;

Graph Graph::with_outputs(const std::vector<std::string>& names) const {
  if (names.empty()) return *this;
  Ir ir = *ir_;
  std::vector<std::size_t> nested;
  for (const std::string& name : names) {
    if (std::ranges::count(ir.output_names, name) > 0) continue;
    const std::optional<ValueId> value = find_in_main(ir, name);
    if (!value) nested.push_back(ir.output_names.size());
    // Until the calls are inlined, any constant holds the place.
    const Tensor placeholder = Tensor::scalar(false);
    ir.main.results.push_back(value ? *value
                                    : ir.add_value({.type = {placeholder.type()}, .constant = placeholder}));
    ir.output_names.push_back(name);
  }
  if (!nested.empty()) ir = inlined(ir);
  for (const std::size_t output : nested) ir.main.results[output] = find_nested(ir, ir.output_names[output]);
  return GraphAccess::make(std::move(ir));
}

}  // namespace engine
