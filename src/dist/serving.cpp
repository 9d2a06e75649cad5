#include <map>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "dist/passes.hpp"
#include "dist/residence.hpp"
#include "ir/control_ops.hpp"
#include "ops/gradients.hpp"
#include "passes/passes.hpp"
#include "passes/rewriter.hpp"

namespace engine::detail {

namespace {

bool accesses_served(const Ir& ir, const Node& node) {
  if (!node.is(op::read) && !node.is(op::assign)) return false;
  const Tensor& variable = ir.values[node.inputs[0]].constant;
  return variable.defined() && is_served(variable);
}

/// The served variables that a graph reads for more than their updates.
std::set<ValueId> needed_by_workers(Ir ir) {
  rewrite(ir, {[](Rewriter& rewriter, Node& node) {
            return node.is(op::assign) && accesses_served(rewriter.ir(), node);
          }});
  std::set<ValueId> needed;
  for_each_node(ir.main, [&](const Node& node) {
    if (accesses_served(ir, node)) needed.insert(node.inputs[0]);
  });
  return needed;
}

/// Reads the variables in front of the branches and loops that do, since each rank may go its own way through
/// those.
void read_outside_blocks(Ir& ir, const std::set<ValueId>& variables) {
  std::map<ValueId, ValueId> current;  // by variable
  std::unordered_map<ValueId, ValueId> replacements;
  std::vector<Node> nodes;
  for (Node& outer : ir.main.nodes) {
    std::set<ValueId> assigned;
    const auto visit = [&](const Node& node) {
      if (!accesses_served(ir, node) || !variables.contains(node.inputs[0])) return;
      const ValueId variable = node.inputs[0];
      const bool is_read = node.is(op::read);
      if (is_read ? assigned.contains(variable) : outer.is(op::while_loop))
        fail<UnsupportedError>(
            "'{}' is on a parameter server, so a branch or loop cannot read what it has assigned to it",
            ir.values[variable].name);
      if (!is_read) return void(assigned.insert(variable));
      if (!current.contains(variable))
        nodes.push_back(
            {node.op, node.inputs, {current[variable] = ir.add_value({ir.values[variable].type})}});
      replacements[node.outputs[0]] = current[variable];
    };
    visit(outer);
    for (const Block& block : outer.blocks) for_each_node(block, visit);
    for (const ValueId variable : assigned) current.erase(variable);
    nodes.push_back(std::move(outer));
  }
  ir.main.nodes = std::move(nodes);
  replace_uses(ir.main, replacements);
  eliminate_dead_code(ir);
}

}  // namespace

void serve_variables(Ir& ir) {
  bool has_any = false;
  for_each_node(ir.main, [&](const Node& node) { has_any = has_any || accesses_served(ir, node); });
  if (!has_any) return;
  const std::set<ValueId> fetched = needed_by_workers(ir);
  read_outside_blocks(ir, fetched);

  rewrite(ir, {[&](Rewriter& rewriter, Node& node) {
            if (!accesses_served(ir, node)) return false;
            const Tensor variable = rewriter.tensor(node.inputs[0]);
            const Layout layout = *layout_of(variable);
            const Tensor piece = piece_of(variable, layout);
            if (node.is(op::assign)) {
              if (layout.is_here())
                rewriter.record(*node.op, Tensors{piece, rewriter.tensor(node.inputs[1])}, {});
              return true;
            }
            const std::string name = fmt::format("'{}'", ir.values[node.inputs[0]].name);
            if (fetched.contains(node.inputs[0]))
              return rewriter.replace(
                  node, redistribute(piece, variable.type(), layout, Layout::whole(variable.shape()), name));
            return rewriter.replace(node, layout.is_here() ? piece : broadcast_zeros(variable.type()));
          }});
}

}  // namespace engine::detail
