#include "ir/control_ops.hpp"
#include "passes/passes.hpp"
#include "passes/rewriter.hpp"

namespace engine::detail {
namespace {

constexpr std::size_t max_group_size = 24;

/// Integer arithmetic is rare and small, and would keep a backend from taking the chain around it.
bool is_chain_link(const Ir& ir, const Node& node) {
  const auto is_float_or_mask = [&](ValueId value) { return !is_integer(ir.type(value).dtype); };
  return node.op->kind == OpKind::elementwise && std::ranges::all_of(node.inputs, is_float_or_mask) &&
         is_float_or_mask(node.outputs[0]);
}

std::span<const Node> members(const Node& node) {
  return node.is(op::fused) ? std::span<const Node>(node.blocks[0].nodes) : std::span(&node, 1);
}

bool is_contraction(const Node& node) { return node.op->kind == OpKind::contraction; }

class Group {
 public:
  Group(Rewriter& rewriter, const Node& last) : rewriter_(rewriter), nodes_{last} {}

  /// Takes in producers until none qualifies, and returns the nodes in an order in which they can run.
  std::vector<Node> grow() {
    while (const std::optional<ValueId> value = next_candidate()) {
      Node producer = rewriter_.take_producer(*value);
      std::vector<Node> taken =
          producer.is(op::fused) ? std::move(producer.blocks[0].nodes) : std::vector{producer};
      // A group's node has its own output, which stands for its last member's.
      for (Node& node : nodes_) std::ranges::replace(node.inputs, *value, taken.back().outputs[0]);
      nodes_.insert(nodes_.begin(), taken.begin(), taken.end());
    }
    std::ranges::stable_partition(nodes_, is_contraction);
    return std::move(nodes_);
  }

 private:
  std::optional<ValueId> next_candidate() const {
    for (const Node& node : nodes_) {
      for (const ValueId input : node.inputs) {
        if (can_absorb(input)) return input;
      }
    }
    return std::nullopt;
  }

  bool can_absorb(ValueId value) const {
    const Ir& ir = rewriter_.ir();
    const TensorType& result = ir.type(nodes_.back().outputs[0]);
    if (!rewriter_.is_in_open_block(value) || ir.type(value).shape != result.shape) return false;
    const Node& producer = *rewriter_.producer(value);
    const std::span<const Node> incoming = members(producer);
    // A contraction's sums are finished in the output's memory, so they must have its dtype.
    const bool fits = is_contraction(incoming[0]) ? std::ranges::none_of(nodes_, is_contraction) &&
                                                        ir.type(incoming[0].outputs[0]) == result
                                                  : is_chain_link(ir, incoming[0]);
    if (!fits || producer.outputs.size() != 1 || nodes_.size() + incoming.size() > max_group_size)
      return false;

    std::size_t uses_in_chain = 0;
    for (const Node& node : nodes_) {
      if (!is_contraction(node)) uses_in_chain += std::ranges::count(node.inputs, value);
    }
    return uses_in_chain == rewriter_.uses(value);
  }

  Rewriter& rewriter_;
  std::vector<Node> nodes_;
};

bool absorb_producers(Rewriter& rewriter, Node& node) {
  Ir& ir = rewriter.ir();
  if (!is_chain_link(ir, node) || !ir.type(node.outputs[0]).shape.has_rank()) return false;
  std::vector<Node> nodes = Group(rewriter, node).grow();
  if (nodes.size() == 1) return false;
  const ValueIds results = nodes.back().outputs = {ir.add_value({ir.values[node.outputs[0]].type})};
  node = {&builtin(op::fused), {}, node.outputs, {}, {{{}, std::move(nodes), results}}};
  return false;
}

}  // namespace

void fuse(Ir& ir) { rewrite(ir, {absorb_producers}); }

}  // namespace engine::detail
