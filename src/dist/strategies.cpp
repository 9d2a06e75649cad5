// A strategy gives only numbers of slices. Here each gets dimensions of the grid, in the order of the axes,
// and axes that the operator matches up get the same ones. So a product's ranks form the grid [rows, depth,
// columns, copies].
#include <map>
#include <numeric>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "dist/annotations.hpp"
#include "dist/passes.hpp"
#include "dist/residence.hpp"
#include "ir/linked_passes.hpp"
#include "ops/splitting.hpp"
#include "passes/rewriter.hpp"
#include "trace/variables.hpp"

namespace engine::detail {

namespace {

/// For each axis of the first node's tensors, counted through all of them, the first one that the later nodes
/// match it up with.
Ints matched_axes(const Ir& ir, std::span<const Node> nodes) {
  std::map<ValueId, Ints> origins;  // per axis of a value
  Ints first;
  Ints tensor_of;
  for (const ValueId value : nodes[0].outputs) {
    for (std::size_t axis = 0; axis < ir.type(value).shape.size(); ++axis) {
      origins[value].push_back(std::ssize(first));
      first.push_back(std::ssize(first));
      tensor_of.push_back(value);
    }
  }
  std::set<ValueId> unmet;
  for (const auto& [value, axes] : origins) unmet.insert(value);

  for (const Node& node : nodes.subspan(1)) {
    if (unmet.empty() || nodes[0].outputs.size() == 1) break;
    if (std::ranges::none_of(node.inputs, [&](ValueId value) { return origins.contains(value); })) continue;
    const TensorTypes inputs = ir.types(node.inputs);
    const TensorTypes outputs = ir.types(node.outputs);
    const std::vector<Ints> labels = splitting_of(*node.op, {{inputs, node.attributes}, outputs}).labels;
    std::map<std::int64_t, std::int64_t> by_label;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      for (std::size_t axis = 0; origins.contains(node.inputs[i]) && axis < labels[i].size(); ++axis) {
        const std::int64_t origin = origins[node.inputs[i]][axis];
        if (origin < 0 || labels[i][axis] == Splitting::whole) continue;
        const std::int64_t other = by_label.emplace(labels[i][axis], origin).first->second;
        if (tensor_of[origin] == tensor_of[other]) continue;
        unmet.erase(tensor_of[origin]);
        unmet.erase(tensor_of[other]);
        const auto [kept, merged] = std::minmax({first[origin], first[other]});
        std::ranges::replace(first, merged, kept);
      }
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      for (const std::int64_t label : labels[node.inputs.size() + i])
        origins[node.outputs[i]].push_back(by_label.contains(label) ? by_label[label] : -1);
    }
  }
  return first;
}

/// As many of the available dimensions as divide the size.
Cut batch_cut(const Dim& size, Cut available) {
  Cut cut = 0;
  for (Cut bit = 1; bit <= available; bit <<= 1) {
    if ((available & bit) != 0 && divides(cut | bit, size)) cut |= bit;
  }
  return cut;
}

std::vector<Layout> layouts_for(const Ir& ir, std::span<const Node> nodes) {
  const Node& node = nodes[0];
  const Ints& slices = node.attributes.get(attr::slices);
  const bool is_one_grid = node.attributes.get(attr::is_one_grid);
  const std::int64_t owner = dist::size() == 1 ? -1 : node.attributes.get(attr::owner);
  if (owner >= dist::size()) fail("there is no rank {} in a job of {}", owner, dist::size());
  const Ints first = matched_axes(ir, nodes);

  std::vector<Layout> layouts;
  Ints cuts;
  Cut in_grid = 0;
  for (const TensorType& type : ir.types(node.inputs)) {
    Layout& layout = layouts.emplace_back(Layout{{}, owner});
    Cut in_tensor = 0;
    for (const Dim& size : type.shape) {
      const std::size_t axis = cuts.size();
      const std::size_t match = first[axis];
      const std::int64_t count = slices[axis];
      const bool agrees = match < axis && (count == slices[match] || count == piece_count(cuts[match]));
      if (match < axis && !agrees && is_one_grid && count > 0 && slices[match] > 0)
        fail("the strategy {} cuts axes that belong together into {} and {} slices", slices, slices[match],
             count);
      std::optional<Cut> cut = agrees && (cuts[match] & in_tensor) == 0 ? cuts[match]
                               : count < 0 ? batch_cut(size, all_dimensions() & ~in_tensor)
                                           : find_cut(count, ~in_grid);
      if (!cut && !is_one_grid) cut = find_cut(count, ~in_tensor);
      if (!cut) fail("the strategy {} cannot be shared between {} ranks", slices, dist::size());
      cuts.push_back(owner < 0 && divides(*cut, size) ? *cut : 0);
      layout.cuts.push_back(cuts.back());
      in_tensor |= cuts.back();
      in_grid |= cuts.back();
    }
  }
  return layouts;
}

bool has_placed_variable(const Ir& ir) {
  return std::ranges::any_of(ir.values, [](const ValueInfo& value) {
    return value.constant.defined() && is_variable(value.constant) && layout_of(value.constant) &&
           !is_served(value.constant);
  });
}

}  // namespace

const Op& layout_op() {
  static const Op op = [] {
    Op record = identity_record("layout", {});
    record.id = op::layout;
    record.attributes = {required(attr::cuts), required(attr::owner)};
    record.gradient = [](const GradientCall& call) {
      return engine::apply(layout_op(), call.output_gradients, call.attributes);
    };
    record.batch = [](const BatchCall& call) {
      Ints cuts = call.attributes.get(attr::cuts);
      cuts.insert(0, 0);
      return engine::apply(call.op, call.inputs,
                           {attr::cuts(cuts), attr::owner(call.attributes.get(attr::owner))});
    };
    return record;
  }();
  return op;
}

void link_distribution() {
  static constexpr DistributionPasses passes{is_sharded, resolve_strategies, partition, overlap_gradient_sums,
                                             serve_variables};
  linked_passes().distribution = &passes;
}

bool is_sharded(const Ir& ir) {
  bool found = false;
  for_each_node(ir.main,
                [&](const Node& node) { found = found || node.is(op::shard) || node.is(op::from_ranks); });
  return found || has_placed_variable(ir);
}

void resolve_strategies(Ir& ir) {
  std::map<ValueId, std::vector<Layout>> layouts;  // by a node's first output
  bool has_wishes = has_placed_variable(ir);
  const auto resolve_block = [&](const Block& block) {
    for (std::size_t i = 0; i < block.nodes.size(); ++i) {
      if (!block.nodes[i].is(op::shard)) continue;
      layouts[block.nodes[i].outputs[0]] = layouts_for(ir, std::span(block.nodes).subspan(i));
      has_wishes = has_wishes || !block.nodes[i].attributes.get(attr::is_hint);
    }
  };
  resolve_block(ir.main);
  for_each_node(ir.main, [&](const Node& node) { std::ranges::for_each(node.blocks, resolve_block); });

  rewrite(ir, {[&](Rewriter& rewriter, Node& node) {
            if (!node.is(op::shard)) return false;
            if (has_wishes && node.attributes.get(attr::is_hint)) return rewriter.replace(node, node.inputs);
            ValueIds marked;
            for (const Layout& layout : layouts.at(node.outputs[0])) {
              const Tensor x = rewriter.tensor(node.inputs[marked.size()]);
              marked.push_back(rewriter.value_of(
                  apply_one(layout_op(), {x}, {attr::cuts(layout.cuts), attr::owner(layout.owner)})));
            }
            return rewriter.replace(node, marked);
          }});
}

}  // namespace engine::detail
