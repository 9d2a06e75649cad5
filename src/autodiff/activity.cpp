#include "autodiff/activity.hpp"

#include "ir/control_ops.hpp"
#include "trace/tape.hpp"

namespace engine::detail {
namespace {

/// Which values each value feeds. Searching this takes one pass however deep the loops nest.
class Flow {
 public:
  Flow(const Ir& ir, ValueIds roots) : ir_(ir), pending_(std::move(roots)) {}

  void add(const Node& node) {
    if (node.is(op::branch)) {
      for (const Block& arm : node.blocks) add_block(arm, node.outputs);
    } else if (node.is(op::while_loop)) {
      connect(node.inputs, node.blocks[1].parameters);
      connect(node.blocks[1].parameters, node.outputs);
      add_block(node.blocks[1], node.blocks[1].parameters);
    } else if (node.is(op::enter)) {
      connect(node.inputs, std::span(node.outputs).subspan(1));
      for (const ValueId input : node.inputs) feeds_.emplace(input, node.outputs[0]);
      if (node.attributes.get(attr::always))
        pending_.insert(pending_.end(), node.outputs.begin(), node.outputs.end());
    } else if (node.is(op::leave)) {
      connect(std::span(node.inputs).subspan(1), node.outputs);
      if (node.attributes.get(attr::recompute)) return;
      for (const ValueId output : node.outputs) feeds_.emplace(node.inputs[0], output);
    } else {
      for (const ValueId input : node.inputs) {
        for (const ValueId output : node.outputs) {
          if (carries_gradient(*node.op, ir_.type(input).dtype, ir_.type(output).dtype))
            feeds_.emplace(input, output);
        }
      }
    }
  }

  std::vector<bool> reached() {
    std::vector<bool> is_reached(ir_.values.size());
    while (!pending_.empty()) {
      const ValueId value = pending_.back();
      pending_.pop_back();
      if (is_reached[value]) continue;
      is_reached[value] = true;
      for (auto [edge, end] = feeds_.equal_range(value); edge != end; ++edge)
        pending_.push_back(edge->second);
    }
    return is_reached;
  }

 private:
  void connect(std::span<const ValueId> from, std::span<const ValueId> to) {
    for (std::size_t i = 0; i < from.size(); ++i) feeds_.emplace(from[i], to[i]);
  }

  void add_block(const Block& block, const ValueIds& targets) {
    for (const Node& node : block.nodes) add(node);
    connect(block.results, targets);
  }

  const Ir& ir_;
  ValueIds pending_;
  std::unordered_multimap<ValueId, ValueId> feeds_;
};

}  // namespace

std::vector<bool> find_active(const Ir& ir, std::span<Node* const> nodes, const ValueIds& roots) {
  Flow flow(ir, roots);
  for (const Node* node : nodes) flow.add(*node);
  return flow.reached();
}

}  // namespace engine::detail
