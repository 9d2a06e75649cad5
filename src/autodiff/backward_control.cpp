// The gradient of a branch is a branch on the same selector, and that of a loop is a loop of as many steps.
// Each backward block is first recorded as if it could see the forward block's values. Those that it uses
// then leave the forward branch as further results, or go on one stack each in the forward loop.
#include <algorithm>

#include "autodiff/backward.hpp"
#include "core/fail.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "graph/control_ops.hpp"

namespace engine::detail {
namespace {

using Replacements = std::unordered_map<ValueId, ValueId>;

Recorder& recorder() { return *Recorder::current(); }
ValueId new_value(const TensorType& type) { return recorder().ir().add_value({{type}}); }

/// Records more nodes at a position of a finished block, and returns the value that they compute.
ValueId extend(Block& block, std::size_t position, const std::function<Tensor()>& compute) {
  Block more = recorder().record_block({}, [&](const Tensors&) { return Tensors{compute()}; });
  block.nodes.insert(block.nodes.begin() + static_cast<std::ptrdiff_t>(position),
                     std::move_iterator(more.nodes.begin()), std::move_iterator(more.nodes.end()));
  return more.results[0];
}

Tensor placeholder(const TensorType& type) {
  return apply_one(control_ops().uninitialized, {}, placeholder_attributes(type));
}

/// The values of `forward` that must be saved for `reverse`. Views, and casts of what comes from outside, are
/// made again instead: they are how a weight usually enters.
ValueIds values_to_save(const Block& forward, Block& reverse) {
  std::unordered_map<ValueId, const Node*> defined;
  for (const ValueId parameter : forward.parameters) defined[parameter] = nullptr;
  for (const Node& node : forward.nodes) {
    for (const ValueId output : node.outputs) defined[output] = &node;
  }
  std::set<ValueId> needed;
  const auto need = [&](ValueId value) {
    if (defined.contains(value)) needed.insert(value);
  };
  for (const Node& node : reverse.nodes) for_each_use(node, need);
  std::ranges::for_each(reverse.results, need);

  std::vector<Node> remade;
  Replacements copies;
  for (auto node = forward.nodes.rbegin(); node != forward.nodes.rend(); ++node) {
    const bool is_cheap = node->op->view || (node->is("cast") && !defined.contains(node->inputs[0]));
    if (!is_cheap || needed.erase(node->outputs[0]) == 0) continue;
    need(node->inputs[0]);
    remade.emplace_back(*node).outputs = {copies[node->outputs[0]] =
                                              new_value(recorder().ir().type(node->outputs[0]))};
  }
  reverse.nodes.insert(reverse.nodes.begin(), remade.rbegin(), remade.rend());
  replace_uses(reverse, copies);
  return {needed.begin(), needed.end()};
}

/// Gives the forward branch the outputs that the reverse arms need. Arms share those of one type.
void save_for_arms(Node& forward, std::vector<Block>& reverse) {
  const Ir& ir = recorder().ir();
  const std::size_t first_slot = forward.outputs.size();
  std::map<std::string, std::vector<std::size_t>> slots;  // by type
  std::vector<std::map<std::size_t, ValueId>> filled(reverse.size());
  for (std::size_t arm = 0; arm < reverse.size(); ++arm) {
    std::map<std::string, std::size_t> taken;
    Replacements outputs;
    for (const ValueId value : values_to_save(forward.blocks[arm], reverse[arm])) {
      const std::string type = to_string(ir.type(value));
      if (taken[type] == slots[type].size()) {
        slots[type].push_back(forward.outputs.size());
        forward.outputs.push_back(new_value(ir.type(value)));
      }
      const std::size_t slot = slots[type][taken[type]++];
      filled[arm][slot] = value;
      outputs[value] = forward.outputs[slot];
    }
    replace_uses(reverse[arm], outputs);
  }
  for (std::size_t arm = 0; arm < reverse.size(); ++arm) {
    Block& block = forward.blocks[arm];
    for (std::size_t slot = first_slot; slot < forward.outputs.size(); ++slot) {
      const auto unused = [&] { return placeholder(ir.type(forward.outputs[slot])); };
      block.results.push_back(filled[arm].contains(slot) ? filled[arm][slot]
                                                         : extend(block, block.nodes.size(), unused));
    }
  }
}

/// Adds a tensor to the state of a loop, and returns its value after the last step.
ValueId add_state(Node& loop, const Tensor& initial, const std::function<Tensor(const Tensor&)>& step,
                  bool steps_first = false) {
  Block& body = loop.blocks[1];
  loop.inputs.push_back(recorder().value_of(initial));
  for (Block& block : loop.blocks) block.parameters.push_back(new_value(initial.type()));
  body.results.push_back(extend(body, steps_first ? 0 : body.nodes.size(),
                                [&] { return step(recorder().tensor(body.parameters.back())); }));
  return loop.outputs.emplace_back(new_value(initial.type()));
}

/// Has each forward step push what the reverse step that matches it pops.
void save_for_steps(Node& forward, Node& reverse) {
  Replacements popped;
  for (const ValueId value : values_to_save(forward.blocks[1], reverse.blocks[1])) {
    const Tensor saved = recorder().tensor(value);
    const ValueId stack = add_state(forward, empty_stack(), [&](const Tensor& below) {
      return apply_one(control_ops().push, {below, saved});
    });
    const auto pop = [&](const Tensor& top) {
      const Tensors parts =
          engine::apply(control_ops().pop, {&top, 1}, {{"dtype", saved.dtype()}, {"shape", saved.shape()}});
      popped[value] = recorder().value_of(parts[1]);
      return parts[0];
    };
    add_state(reverse, recorder().tensor(stack), pop, true);
  }
  replace_uses(reverse.blocks[1], popped);

  const ValueId steps =
      add_state(forward, Tensor::scalar(std::int64_t{0}), [](const Tensor& count) { return count + 1; });
  add_state(reverse, recorder().tensor(steps), [](const Tensor& left) { return left - 1; });
  Block& condition = reverse.blocks[0];
  condition.results = {
      extend(condition, 0, [&] { return recorder().tensor(condition.parameters.back()) > 0; })};
}

/// Per target, whether an arm gives it a gradient. It is a constant unless a nested branch decides.
Tensor presence(const std::map<ValueId, Contribution>& given, const ValueIds& targets) {
  Tensor known = Tensor::empty({targets.size()}, DType::boolean);
  Tensors flags;
  for (std::size_t i = 0; i < targets.size(); ++i)
    static_cast<bool*>(known.data())[i] = given.contains(targets[i]);
  if (std::ranges::none_of(given, [](const auto& entry) { return entry.second.is_present.defined(); }))
    return known;
  for (const ValueId target : targets) {
    const bool is_open = given.contains(target) && given.at(target).is_present.defined();
    flags.push_back(is_open ? given.at(target).is_present : Tensor::scalar(given.contains(target)));
  }
  return stack(flags);
}

}  // namespace

std::map<ValueId, Contribution> Backward::through_block(Block& block, const Tensors& seeds) {
  Sums outer = std::exchange(sums_, {});
  const Nodes nodes = pointers_to(block.nodes);
  if (!recomputing_.empty()) recompute(nodes, {});
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    if (seeds[i].defined()) seed(block.results[i], seeds[i]);
  }
  run(nodes);
  std::map<ValueId, Contribution> gradients;
  for (auto& [value, sum] : std::exchange(sums_, std::move(outer))) gradients[value] = sum.total();
  return gradients;
}

void Backward::through_branch(Node& node) {
  Tensors seeds;
  for (const ValueId output : node.outputs) seeds.push_back(sums_.contains(output) ? take(output) : Tensor());

  std::vector<Block> arms;
  std::vector<std::map<ValueId, Contribution>> given;
  std::set<ValueId> targets;
  for (Block& arm : node.blocks) {
    arms.push_back(recorder().record_block({}, [&](const Tensors&) {
      given.push_back(through_block(arm, seeds));
      return Tensors();
    }));
    for (const auto& [target, gradient] : given.back()) targets.insert(target);
  }

  ValueIds optional;
  for (const ValueId target : targets) {
    if (may_be_missing(target)) optional.push_back(target);
    const ValueId nothing = recorder().value_of(may_be_missing(target) ? placeholder(ir_.type(target))
                                                                       : broadcast_zeros(ir_.type(target)));
    for (std::size_t arm = 0; arm < arms.size(); ++arm) {
      const auto found = given[arm].find(target);
      arms[arm].results.push_back(found != given[arm].end() ? recorder().value_of(found->second.value)
                                                            : nothing);
    }
  }
  for (std::size_t arm = 0; arm < arms.size() && !optional.empty(); ++arm)
    arms[arm].results.push_back(
        extend(arms[arm], arms[arm].nodes.size(), [&] { return presence(given[arm], optional); }));
  save_for_arms(node, arms);

  const Tensors results = recorder().add_branch(recorder().value_of(primal(node.inputs[0])), std::move(arms));
  auto result = results.begin();
  std::int64_t flag = 0;
  for (const ValueId target : targets) {
    const Shape& shape = ir_.type(target).shape;
    const Tensor gradient = result->shape() == shape ? *result : reshape(*result, shape);
    sum_for(target).add({gradient, may_be_missing(target) ? select(results.back(), 0, flag++) : Tensor()});
    ++result;
  }
}

void Backward::through_loop(Node& node) {
  if (has_dynamic_shapes(ir_, node)) {
    fail<UnsupportedError>(
        "a compiled gradient needs the shapes in a loop to stay the same; pad them, or differentiate "
        "eagerly");
  }
  std::vector<std::size_t> carried;
  Tensors last;
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (!is_active(node.outputs[i])) continue;
    carried.push_back(i);
    last.push_back(take(node.outputs[i]));
  }

  Node reverse{&control_ops().while_loop, recorder().values_of(last), {}, {}, {Block()}};
  for (const Tensor& gradient : last) {
    reverse.blocks[0].parameters.push_back(new_value(gradient.type()));
    reverse.outputs.push_back(new_value(gradient.type()));
  }
  std::map<ValueId, Contribution> given;
  reverse.blocks.push_back(recorder().record_block(types_of(last), [&](const Tensors& later) {
    Tensors seeds(node.outputs.size());
    for (std::size_t i = 0; i < carried.size(); ++i) seeds[carried[i]] = later[i];
    given = through_block(node.blocks[1], seeds);
    Tensors earlier;
    for (std::size_t i = 0; i < carried.size(); ++i) {
      const auto found = given.extract(node.blocks[1].parameters[carried[i]]);
      earlier.push_back(found.empty() ? broadcast_zeros(later[i].type()) : found.mapped().value);
    }
    return earlier;
  }));

  // What the body reads from outside gets the sum over the steps.
  std::map<ValueId, Contribution> totals;
  for (const auto& [target, of_step] : given) {
    const Contribution& term = of_step;
    const auto add = [&](const Tensor& so_far) {
      GradientSum sum(so_far.type());
      sum.add({so_far});
      sum.add(term);
      return sum.total().value;
    };
    totals[target].value = recorder().tensor(add_state(reverse, broadcast_zeros(ir_.type(target)), add));
    if (!may_be_missing(target)) continue;
    const auto note_use = [&](const Tensor& so_far) {
      return term.is_present.defined() ? logical_or(so_far, term.is_present) : Tensor::scalar(true);
    };
    totals[target].is_present = recorder().tensor(add_state(reverse, Tensor::scalar(false), note_use));
  }
  save_for_steps(node, reverse);

  const Tensors first = recorder().tensors(reverse.outputs);
  recorder().add_node(std::move(reverse), {});
  for (std::size_t i = 0; i < carried.size(); ++i) seed(node.inputs[carried[i]], first[i]);
  for (const auto& [target, total] : totals) sum_for(target).add(total);
}

}  // namespace engine::detail
