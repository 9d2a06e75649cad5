// The gradient of a branch is a branch on the same selector, and that of a loop is a loop of as many steps.
// Each backward block is first recorded as if it could see the forward block's values. Those that it uses
// then leave the forward branch as further results, or go on one stack each in the forward loop. So do
// the sizes that the forward block finds as it runs.
#include <algorithm>

#include "autodiff/backward.hpp"
#include "core/fail.hpp"
#include "core/symbols.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ir/control_ops.hpp"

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
  return apply_one(builtin(op::uninitialized), {}, {attr::dtype(type.dtype), attr::shape(type.shape)});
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
    const bool is_cheap = node->op->view || (node->is(op::cast) && !defined.contains(node->inputs[0]));
    if (!is_cheap || needed.erase(node->outputs[0]) == 0) continue;
    need(node->inputs[0]);
    remade.emplace_back(*node).outputs = {copies[node->outputs[0]] =
                                              new_value(recorder().ir().type(node->outputs[0]))};
  }
  reverse.nodes.insert(reverse.nodes.begin(), remade.rbegin(), remade.rend());
  replace_uses(reverse, copies);
  return {needed.begin(), needed.end()};
}

/// The symbols that `reverse` uses, of those that the nodes of `forward` find, or that are `found` already.
Shape sizes_to_save(const Block& forward, const Block& reverse, std::vector<LateSize> found = {}) {
  const Ir& ir = recorder().ir();
  std::set<std::string> used;
  for_each_node(reverse, [&](const Node& node) {
    node.attributes.collect_symbols(used);
    for (const TensorType& type : ir.types(node.outputs)) {
      for (const Dim& size : type.shape) size.collect_symbols(used);
    }
  });
  for (const Node& node : forward.nodes) std::ranges::copy(late_sizes(ir, node), std::back_inserter(found));
  Shape saved;
  for (const LateSize& late : found) {
    if (used.contains(late.symbol)) saved.push_back(make_symbol(late.symbol));
  }
  return saved;
}

/// New symbols for the `saved` ones, whose values are in `sizes`.
Bindings measure_again(const Shape& saved, const Tensor& sizes) {
  const Shape measured = tensor_as_sizes(sizes);
  Bindings renamed;
  for (std::size_t i = 0; i < saved.size(); ++i) renamed.emplace(saved[i].symbol(), measured[i]);
  return renamed;
}

void substitute(Block& block, const Bindings& sizes) {
  const auto retype = [&](ValueId value) {
    Shape& shape = recorder().ir().values[value].type.tensor.shape;
    shape = shape.substitute(sizes);
  };
  std::ranges::for_each(block.parameters, retype);
  for (Node& node : block.nodes) {
    node.attributes = node.attributes.substitute(sizes);
    std::ranges::for_each(node.outputs, retype);
    for (Block& nested : node.blocks) substitute(nested, sizes);
  }
}

Tensor with_shape(const Tensor& x, const Shape& shape) { return x.shape() == shape ? x : reshape(x, shape); }

/// The type as it is known outside the branch: with -1 for each size that an arm finds.
TensorType seen_from_outside(TensorType type, const std::set<std::string>& found_inside) {
  for (Dim& size : type.shape) {
    std::set<std::string> symbols;
    size.collect_symbols(symbols);
    if (std::ranges::any_of(symbols,
                            [&](const std::string& symbol) { return found_inside.contains(symbol); }))
      size = -1;
  }
  return type;
}

/// Gives the forward branch the outputs that the reverse arms need. Arms share those of one type.
void save_for_arms(Node& forward, std::vector<Block>& reverse) {
  const Ir& ir = recorder().ir();
  const std::size_t first_slot = forward.outputs.size();
  std::map<std::string, std::vector<std::size_t>> slots;  // by type
  std::vector<std::map<std::size_t, ValueId>> filled(reverse.size());
  std::map<std::size_t, TensorType> fillers;  // by slot, for the arms that do not use it
  std::set<std::string> found_inside;
  for (const Block& arm : forward.blocks) {
    for_each_node(arm, [&](const Node& node) {
      for (const LateSize& late : late_sizes(ir, node)) found_inside.insert(late.symbol);
    });
  }
  for (std::size_t arm = 0; arm < reverse.size(); ++arm) {
    std::map<std::string, std::size_t> taken;
    const auto output_for = [&](ValueId value) {
      TensorType type = seen_from_outside(ir.type(value), found_inside);
      const std::string key = to_string(type);
      if (taken[key] == slots[key].size()) {
        std::ranges::replace((fillers[forward.outputs.size()] = type).shape, Dim(-1), Dim(0));
        for (Dim& size : type.shape) size = size == -1 ? recorder().fresh_symbol() : size;
        slots[key].push_back(forward.outputs.size());
        forward.outputs.push_back(new_value(type));
      }
      const std::size_t slot = slots[key][taken[key]++];
      filled[arm][slot] = value;
      return recorder().tensor(forward.outputs[slot]);
    };
    Block& block = forward.blocks[arm];
    Replacements outputs;
    for (const ValueId value : values_to_save(block, reverse[arm]))
      outputs[value] =
          extend(reverse[arm], 0, [&] { return with_shape(output_for(value), ir.type(value).shape); });
    replace_uses(reverse[arm], outputs);

    const Shape saved = sizes_to_save(block, reverse[arm]);
    if (saved.empty()) continue;
    Tensor sizes = output_for(extend(block, block.nodes.size(), [&] { return sizes_as_tensor(saved); }));
    Bindings renamed;
    extend(reverse[arm], 0, [&] {
      renamed = measure_again(saved, sizes);
      return sizes;
    });
    substitute(reverse[arm], renamed);
  }
  for (std::size_t arm = 0; arm < reverse.size(); ++arm) {
    Block& block = forward.blocks[arm];
    for (std::size_t slot = first_slot; slot < forward.outputs.size(); ++slot) {
      const auto unused = [&] { return placeholder(fillers.at(slot)); };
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
      return apply_one(builtin(op::push), {below, saved});
    });
    const auto pop = [&](const Tensor& top) {
      const Tensors parts = engine::apply(builtin(op::pop), {&top, 1},
                                          {attr::dtype(saved.dtype()), attr::shape(saved.shape())});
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

void save_sizes_for_steps(Node& forward, Node& reverse) {
  const Shape saved =
      sizes_to_save(forward.blocks[1], reverse.blocks[1], late_sizes(recorder().ir(), forward));
  if (saved.empty()) return;
  const ValueId stack = add_state(forward, empty_stack(), [&](const Tensor& below) {
    return apply_one(builtin(op::push), {below, sizes_as_tensor(saved)});
  });
  Bindings renamed;
  const auto pop = [&](const Tensor& top) {
    const Tensors parts = engine::apply(builtin(op::pop), {&top, 1},
                                        {attr::dtype(DType::int64), attr::shape(Shape{saved.size()})});
    renamed = measure_again(saved, parts[1]);
    return parts[0];
  };
  add_state(reverse, recorder().tensor(stack), pop, true);
  substitute(reverse.blocks[1], renamed);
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

Backward::Sums Backward::through_block(Block& block, const Tensors& seeds) {
  Sums outer = std::exchange(sums_, {});
  const Nodes nodes = pointers_to(block.nodes);
  if (!recomputing_.empty()) recompute(nodes, {});
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    if (seeds[i].defined()) seed(block.results[i], seeds[i]);
  }
  run(nodes);
  return std::exchange(sums_, std::move(outer));
}

void Backward::through_branch(Node& node) {
  Tensors seeds;
  for (const ValueId output : node.outputs) seeds.push_back(sums_.contains(output) ? take(output) : Tensor());

  std::vector<Block> arms;
  std::vector<std::map<ValueId, Contribution>> given;
  std::set<ValueId> targets;
  for (Block& arm : node.blocks) {
    arms.push_back(recorder().record_block({}, [&](const Tensors&) {
      given.emplace_back();
      for (auto& [target, sum] : through_block(arm, seeds)) given.back()[target] = sum.total();
      return Tensors();
    }));
    for (const auto& [target, gradient] : given.back()) targets.insert(target);
  }

  ValueIds optional;
  for (const ValueId target : targets) {
    if (may_be_missing(target)) optional.push_back(target);
    const ValueId nothing = recorder().value_of(
        may_be_missing(target) ? placeholder(gradient_type(target)) : broadcast_zeros(gradient_type(target)));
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
    sum_for(target).add({with_shape(*result, ir_.type(target).shape),
                         may_be_missing(target) ? select(results.back(), 0, flag++) : Tensor()});
    ++result;
  }
}

void Backward::through_loop(Node& node) {
  Block& body = node.blocks[1];
  TensorTypes state = ir_.types(node.outputs);
  for (const LateSize& late : late_sizes(ir_, node))
    state[late.output].shape[late.axis] = recorder().fresh_symbol();
  std::vector<std::size_t> carried;
  Node reverse{&builtin(op::while_loop), {}, {}, {}, {Block()}};
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (!is_active(node.outputs[i])) continue;
    carried.push_back(i);
    state[i].dtype = gradient_type(node.outputs[i]).dtype;
    reverse.inputs.push_back(recorder().value_of(take(node.outputs[i])));
    reverse.blocks[0].parameters.push_back(new_value(state[i]));
    reverse.outputs.push_back(new_value(state[i]));
  }

  Sums given;
  reverse.blocks.push_back(recorder().record_block(ir_.types(reverse.outputs), [&](const Tensors& later) {
    Tensors seeds(node.outputs.size());
    for (std::size_t i = 0; i < carried.size(); ++i)
      seeds[carried[i]] = with_shape(later[i], ir_.type(body.results[carried[i]]).shape);
    given = through_block(body, seeds);
    Tensors earlier;
    for (const std::size_t i : carried) {
      auto found = given.extract(body.parameters[i]);
      earlier.push_back(found.empty() ? broadcast_zeros(gradient_type(body.parameters[i]))
                                      : found.mapped().total().value);
    }
    return earlier;
  }));

  // What the body reads from outside gets the sum over the steps.
  std::map<ValueId, Contribution> totals;
  for (auto& [target, of_step] : given) {
    Contribution term;
    const auto add = [&, &sum = of_step](const Tensor& so_far) {
      return (term = sum.added_to(so_far)).value;
    };
    totals[target].value = recorder().tensor(add_state(reverse, broadcast_zeros(gradient_type(target)), add));
    if (!may_be_missing(target)) continue;
    const auto note_use = [&](const Tensor& so_far) {
      return term.is_present.defined() ? logical_or(so_far, term.is_present) : Tensor::scalar(true);
    };
    totals[target].is_present = recorder().tensor(add_state(reverse, Tensor::scalar(false), note_use));
  }
  save_for_steps(node, reverse);
  save_sizes_for_steps(node, reverse);

  const Tensors first = recorder().tensors(reverse.outputs);
  recorder().add_node(std::move(reverse), {});
  for (std::size_t i = 0; i < carried.size(); ++i)
    seed(node.inputs[carried[i]], with_shape(first[i], ir_.type(node.inputs[carried[i]]).shape));
  for (const auto& [target, total] : totals) sum_for(target).add(total);
}

}  // namespace engine::detail
