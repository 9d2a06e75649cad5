#include "ir/control_ops.hpp"
#include "passes/passes.hpp"

namespace engine::detail {
namespace {

class Liveness {
 public:
  explicit Liveness(Ir& ir) : ir_(ir), live_(ir.values.size()) {}

  void run() {
    sweep(ir_.main);
    for (std::size_t value = 0; value < live_.size(); ++value) {
      if (!live_[value]) ir_.values[value].constant = {};
    }
  }

 private:
  void sweep(Block& block) {
    for (const ValueId result : block.results) live_[result] = true;
    for (auto node = block.nodes.rbegin(); node != block.nodes.rend(); ++node) {
      if (std::ranges::none_of(node->outputs, [&](ValueId output) { return live_[output]; }) &&
          !must_run(*node)) {
        node->op = nullptr;
        continue;
      }
      if (node->is(op::branch)) drop_dead_outputs(*node);
      for (Block& nested : node->blocks) sweep(nested);
      for (const ValueId input : node->inputs) live_[input] = true;
    }
    std::erase_if(block.nodes, [](const Node& node) { return node.op == nullptr; });
  }

  /// Besides effects: a switch_layer checks its index, and later nodes may use the sizes that a node finds.
  bool must_run(const Node& node) const {
    const bool checks_index = node.is(op::branch) && ir_.type(node.inputs[0]).dtype == DType::int32;
    return checks_index || has_effect(node) || has_dynamic_shapes(ir_, node);
  }

  void drop_dead_outputs(Node& branch) {
    for (const LateSize& size : late_sizes(ir_, branch)) live_[branch.outputs[size.output]] = true;
    const auto keep_live = [&](ValueIds& values) {
      ValueIds kept;
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (live_[branch.outputs[i]]) kept.push_back(values[i]);
      }
      values = std::move(kept);
    };
    for (Block& arm : branch.blocks) keep_live(arm.results);
    keep_live(branch.outputs);
  }

  Ir& ir_;
  std::vector<bool> live_;
};

}  // namespace

void eliminate_dead_code(Ir& ir) { Liveness(ir).run(); }

}  // namespace engine::detail
