#include "dist/propagation.hpp"

#include <numeric>
#include <ranges>

#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "dist/passes.hpp"
#include "dist/residence.hpp"
#include "ir/control_ops.hpp"
#include "ops/splitting.hpp"

namespace engine::detail {

namespace {

constexpr double flops_per_byte = 50;  // what a rank computes in the time that it takes to move one

Ints or_whole(Ints cuts) {
  for (Cut& cut : cuts) cut = std::max<Cut>(cut, 0);
  return cuts;
}

Cut joined(const Ints& cuts) {
  Cut all = 0;
  for (const Cut cut : or_whole(cuts)) all |= cut;
  return all;
}

}  // namespace

Layout Division::layout(std::size_t position) const {
  Layout layout{{}, owner};
  for (const std::int64_t label : splitting.labels[position])
    layout.cuts.push_back(label == Splitting::whole ? 0 : cuts[label]);
  return layout;
}

Cut Division::unfinished(std::size_t position) const { return joined(cuts) & ~joined(layout(position).cuts); }

Propagation::Propagation(const Ir& ir) : ir_(ir), slot_of_(ir.values.size()) {
  std::iota(slot_of_.begin(), slot_of_.end(), 0);
  for (const ValueInfo& value : ir.values) {
    slots_.push_back({{Ints(value.type.tensor.shape.size(), undecided)}, value.type.tensor.shape.has_rank()});
    is_everywhere_.push_back(value.constant.defined() && !is_variable(value.constant));
  }
  for (const ValueId input : ir.main.parameters) is_everywhere_[input] = true;
  add_variables();
  add(ir.main);

  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (const Call& call : calls_) has_changed = spread(call) || has_changed;
    for (auto call = calls_.rbegin(); call != calls_.rend(); ++call)
      has_changed = spread(*call) || has_changed;
  }
}

Layout Propagation::layout(ValueId value) const {
  const Layout& found = slot(value).layout;
  return {found.owner < 0 ? or_whole(found.cuts) : Ints(found.cuts.size(), 0), found.owner};
}

void Propagation::add_variables() {
  std::map<TensorIdentity, ValueId> variables;
  for (ValueId value = 0; value < ir_.values.size(); ++value) {
    const Tensor& constant = ir_.values[value].constant;
    if (constant.defined() && is_variable(constant)) variables[identity_of(constant)] = value;
  }
  for (const auto& [impl, value] : variables) {
    const Tensor& variable = ir_.values[value].constant;
    const Tensor& weight = residence_of(variable).weight;
    slots_[value].may_get_owner = false;
    if (const std::optional<Layout> given = layout_of(variable)) {
      slots_[value].layout = *given;
    } else if (weight.defined() && weight.shape() == variable.shape() &&
               variables.contains(identity_of(weight))) {
      slot_of_[value] = variables[identity_of(weight)];
    }
  }
}

void Propagation::add(const Block& block) {
  for (const Node& node : block.nodes) {
    if (node.is(op::read)) {
      slot_of_[node.outputs[0]] = slot_of_[node.inputs[0]];
    } else if (node.is(op::assign)) {
      link(node.inputs[1], node.inputs[0], false);
    } else if (node.is(op::layout)) {
      slot(node.outputs[0]) = {{node.attributes.get(attr::cuts), node.attributes.get(attr::owner)}, false};
      slot(node.inputs[0]).destination = slot(node.outputs[0]).layout.owner;
      link(node.inputs[0], node.outputs[0], false);
    } else if (node.blocks.empty()) {
      add_operator(node);
    } else {
      add_control(node);
    }
  }
}

void Propagation::add_control(const Node& node) {
  const bool is_static = !has_dynamic_shapes(ir_, node);  // otherwise each rank must see the sizes
  const auto link_to_outputs = [&](const ValueIds& values) {
    for (std::size_t i = 0; i < values.size() && is_static; ++i) link(values[i], node.outputs[i]);
  };
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (!is_static) slot(node.outputs[i]) = {Layout::whole(ir_.type(node.outputs[i]).shape), false};
    for (const Block& block : node.blocks) {
      if (!block.parameters.empty()) slot_of_[block.parameters[i]] = slot_of_[node.outputs[i]];
    }
  }
  const bool is_loop = node.is(op::while_loop);
  if (is_loop) link_to_outputs(node.inputs);
  for (const Block& block : node.blocks) {
    add(block);
    if (!is_loop || &block == &node.blocks[1]) link_to_outputs(block.results);
  }
}

void Propagation::add_operator(const Node& node) {
  const TensorTypes inputs = ir_.types(node.inputs);
  const TensorTypes outputs = ir_.types(node.outputs);
  Call call{node.inputs, node.inputs.size(), splitting_of(*node.op, {{inputs, node.attributes}, outputs})};
  call.values.insert(call.values.end(), node.outputs.begin(), node.outputs.end());
  const bool has_ranks =
      std::ranges::all_of(call.values, [&](ValueId value) { return ir_.type(value).shape.has_rank(); });
  call.may_get_owner =
      has_ranks && !node.op->has_effect && !node.is(op::measure) && !op::uses_stack(node.op->id);
  if (has_ranks && !node.op->view && !outputs.empty())
    call.flops = estimated(count_flops(*node.op, {inputs, node.attributes}, outputs));
  call_of_[&node] = calls_.size();
  calls_.push_back(std::move(call));
}

void Propagation::link(ValueId from, ValueId to, bool may_get_owner) {
  const std::size_t rank = ir_.type(from).shape.size();
  if (rank == ir_.type(to).shape.size())
    calls_.push_back({{from, to}, 1, {{2, leading_labels(rank)}}, may_get_owner});
}

Division Propagation::divide(const Call& call) const {
  const std::int64_t owner = owner_of(call);
  const Ints cuts = cheapest_cuts(call);
  return {call.splitting, owner < 0 ? or_whole(cuts) : Ints(cuts.size(), 0), owner};
}

Ints Propagation::cuts_after(const Call& call, std::size_t leader) const {
  const std::vector<Ints>& labels = call.splitting.labels;
  const auto divides_all = [&](std::int64_t label, Cut cut) {
    for (std::size_t i = 0; i < labels.size(); ++i) {
      for (std::size_t axis = 0; axis < labels[i].size(); ++axis) {
        if (labels[i][axis] == label && !divides(cut, ir_.type(call.values[i]).shape[axis])) return false;
      }
    }
    return true;
  };
  Ints cuts;
  const auto hear = [&](std::size_t i) {
    for (std::size_t axis = 0; axis < labels[i].size(); ++axis) {
      const std::int64_t label = labels[i][axis];
      const Cut wish = slot(call.values[i]).layout.cuts[axis];
      while (std::ssize(cuts) <= label) cuts.push_back(undecided);
      if (label == Splitting::whole || wish == undecided || cuts[label] != undecided) continue;
      cuts[label] = wish != 0 && (wish & joined(cuts)) == 0 && divides_all(label, wish) ? wish : 0;
    }
  };
  hear(leader);
  for (std::size_t i = 0; i < labels.size(); ++i) hear(i);
  return cuts;
}

Ints Propagation::cheapest_cuts(const Call& call) const {
  constexpr std::size_t max_leaders = 8;
  if (call.values.empty()) return {};
  Ints best = cuts_after(call, 0);
  for (std::size_t leader = 1; leader < std::min(call.values.size(), max_leaders); ++leader) {
    const Ints cuts = cuts_after(call, leader);
    if (cuts != best && cost(call, cuts) < cost(call, best)) best = cuts;
  }
  return best;
}

double Propagation::cost(const Call& call, const Ints& cuts) const {
  const Division division{{call.splitting.labels}, or_whole(cuts)};
  double total = call.flops / flops_per_byte / static_cast<double>(piece_count(joined(cuts)));
  for (std::size_t i = 0; i < call.values.size(); ++i) {
    const TensorType& type = ir_.type(call.values[i]);
    const Layout here = division.layout(i);
    Layout there{slot(call.values[i]).layout.cuts};
    for (std::size_t axis = 0; axis < there.cuts.size(); ++axis) {
      if (there.cuts[axis] == undecided) there.cuts[axis] = here.cuts[axis];
    }
    total +=
        i < call.inputs ? redistribution_cost(type, there, here) : redistribution_cost(type, here, there);
    if (i >= call.inputs && division.unfinished(i) != 0)
      total += estimated(here.piece_of(type).shape.count() * size_of(type.dtype));
  }
  return total;
}

/// Of the inputs' owners, the one that has, or is to get, the most elements.
std::int64_t Propagation::owner_of(const Call& call) const {
  std::map<std::int64_t, double> elements;
  for (std::size_t i = 0; i < call.values.size() && call.may_get_owner; ++i) {
    const Slot& value = slot(call.values[i]);
    const std::int64_t owner = i < call.inputs ? value.layout.owner : value.destination;
    if (i < call.inputs ? owner >= 0 : elements.contains(owner))
      elements[owner] += estimated(ir_.type(call.values[i]).shape.count());
  }
  return elements.empty()
             ? -1
             : std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
}

bool Propagation::spread(const Call& call) {
  const Ints cuts = cheapest_cuts(call);
  const std::int64_t owner = owner_of(call);
  bool has_changed = false;
  for (std::size_t i = 0; i < call.values.size(); ++i) {
    if (is_everywhere_[call.values[i]]) continue;
    auto& [layout, may_get_owner, destination] = slot(call.values[i]);
    if (i >= call.inputs && owner >= 0 && layout.owner < 0 && may_get_owner) {
      layout.owner = owner;
      has_changed = true;
    }
    for (std::size_t axis = 0; axis < layout.cuts.size(); ++axis) {
      const std::int64_t label = call.splitting.labels[i][axis];
      if (layout.cuts[axis] != undecided || label == Splitting::whole || cuts[label] == undecided) continue;
      layout.cuts[axis] = (cuts[label] & joined(layout.cuts)) == 0 ? cuts[label] : 0;
      has_changed = true;
    }
  }
  return has_changed;
}

}  // namespace engine::detail
