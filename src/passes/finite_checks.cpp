#include "passes/passes.hpp"

namespace engine::detail {
namespace {

bool computes_floats(const Ir& ir, const Node& node) {
  return !node.op->view && !op::is_control(node.op->id) &&
         std::ranges::any_of(node.outputs,
                             [&](ValueId output) { return is_floating(ir.type(output).dtype); });
}

void add_checks(const Ir& ir, Block& block) {
  for (Node& node : std::exchange(block.nodes, {})) {
    for (Block& nested : node.blocks) add_checks(ir, nested);
    const Node& kept = block.nodes.emplace_back(std::move(node));
    if (!computes_floats(ir, kept)) continue;
    Node check{&builtin(op::check_finite),
               kept.outputs,
               {},
               {attr::results(std::ssize(kept.outputs)), attr::node(describe_node(ir, kept))}};
    check.inputs.insert(check.inputs.end(), kept.inputs.begin(), kept.inputs.end());
    block.nodes.push_back(std::move(check));
  }
}

}  // namespace

void add_finite_checks(Ir& ir) { add_checks(ir, ir.main); }

}  // namespace engine::detail
