#include "runtime/kernel_group.hpp"

namespace engine::detail {

KernelGroup::KernelGroup(std::span<const Node> parts, const ValueIds& wanted) {
  std::unordered_map<ValueId, StepResult> computed;
  for (const Node& part : parts) {
    for (const Node& node : members(part)) {
      for (const ValueId input : node.inputs) {
        if (!computed.contains(input)) inputs.push_back(input);
      }
      for (std::size_t i = 0; i < node.outputs.size(); ++i) computed[node.outputs[i]] = {nodes.size(), i};
      nodes.push_back(&node);
    }
    for (std::size_t i = 0; part.is(op::fused) && i < part.outputs.size(); ++i)
      computed.emplace(part.outputs[i], computed.at(part.blocks[0].results[i]));
  }
  for (std::size_t next_input = 0; const Node* node : nodes) {
    auto& sources = step_inputs.emplace_back();
    for (const ValueId input : node->inputs)
      sources.push_back(computed.contains(input) ? inputs.size() + computed[input].step : next_input++);
  }
  for (const ValueId value : wanted) {
    if (!computed.contains(value)) continue;
    outputs.push_back(value);
    results.push_back(computed[value]);
  }
}

}  // namespace engine::detail
