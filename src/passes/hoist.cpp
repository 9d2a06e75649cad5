// A size that depends on data cuts a graph into plans, and what follows the cut is planned again for each new
// size. So all that does not depend on the cut moves in front of it.
#include <unordered_map>

#include "ir/control_ops.hpp"
#include "passes/passes.hpp"

namespace engine::detail {

void hoist_static_nodes(Ir& ir) {
  if (std::ranges::none_of(ir.main.nodes, [&](const Node& node) { return has_dynamic_shapes(ir, node); }))
    return;
  // The nodes that cut have odd stages, and the others the earliest even one that they can.
  std::unordered_map<ValueId, std::size_t> of_values;
  std::unordered_map<std::string, std::size_t> of_symbols;
  std::size_t latest = 0;
  std::size_t of_last_effect = 0;
  std::vector<std::vector<Node>> stages(1);
  for (Node& node : std::exchange(ir.main.nodes, {})) {
    std::size_t stage = 0;
    if (has_dynamic_shapes(ir, node)) {
      stage = latest + 1;
      stages.resize((latest += 2) + 1);
      for (const LateSize& size : late_sizes(ir, node)) of_symbols[size.symbol] = latest;
    } else if (node.op->has_effect || (!node.blocks.empty() && !node.is(op::fused))) {
      stage = latest;
    } else {
      if (node.is(op::read)) stage = of_last_effect;
      for_each_use(node, [&](ValueId value) { stage = std::max(stage, of_values[value]); });
      for (const std::string& symbol : symbols_in_attributes({&node, 1}))
        stage = std::max(stage, of_symbols[symbol]);
    }
    if (has_effect(node)) of_last_effect = latest;
    for (const ValueId output : node.outputs) of_values[output] = stage + stage % 2;
    stages[stage].push_back(std::move(node));
  }
  for (std::vector<Node>& stage : stages) std::ranges::move(stage, std::back_inserter(ir.main.nodes));
}

}  // namespace engine::detail
