#pragma once

#include "ir/ir.hpp"

namespace engine::detail {

/// Nodes as the steps, inputs and outputs of one KernelRequest.
struct KernelGroup {
  explicit KernelGroup(const Node& node) : KernelGroup({&node, 1}, node.outputs) {}
  /// The outputs are those of `wanted` that these nodes compute. Groups among the nodes are opened.
  KernelGroup(std::span<const Node> parts, const ValueIds& wanted);

  std::vector<const Node*> nodes;
  ValueIds inputs;
  std::vector<decltype(Step::inputs)> step_inputs;  // by node
  ValueIds outputs;
  std::vector<StepResult> results;  // by output
};

}  // namespace engine::detail
