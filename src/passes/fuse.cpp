#include <unordered_set>

#include "ir/control_ops.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"
#include "trace/tape.hpp"

namespace engine::detail {
namespace {

constexpr std::size_t max_group_size = 24;

/// Integer arithmetic is rare and small, and would keep a backend from taking the chain around it.
bool is_chain_link(const Ir& ir, const Node& node) {
  const auto is_float_or_mask = [&](ValueId value) { return !is_integer(ir.type(value).dtype); };
  if (node.is_any({op::quantize, op::dequantize})) return true;
  if (node.is(op::cast) && can_be_levels(ir.type(node.inputs[0]).dtype))
    return is_floating(ir.type(node.outputs[0]).dtype);
  return node.op->kind == OpKind::elementwise && std::ranges::all_of(node.inputs, is_float_or_mask) &&
         is_float_or_mask(node.outputs[0]);
}

bool is_contraction(const Node& node) { return node.op->kind == OpKind::contraction; }

class Group {
 public:
  Group(Rewriter& rewriter, const Node& last) : rewriter_(rewriter), nodes_{last} {}

  /// Takes in producers until none qualifies. Returns whether the group has taken the place of one of them.
  bool grow(Node& last) {
    ValueIds outputs = last.outputs;
    ValueIds results{0};
    while (const std::optional<ValueId> value = next_candidate()) {
      // Its other results may be in use already, so the group must stand where it does.
      if (rewriter_.producer(*value)->outputs.size() > 1) anchor_ = value;
      Node producer = anchor_ == value ? *rewriter_.producer(*value) : rewriter_.take_producer(*value);
      if (!producer.is(op::fused)) producer = as_group(std::move(producer));
      const Block& taken = producer.blocks[0];
      for (Node& node : nodes_) std::ranges::replace(node.inputs, *value, taken.results[0]);
      nodes_.insert(nodes_.begin(), taken.nodes.begin(), taken.nodes.end());
      outputs.insert(outputs.end(), producer.outputs.begin() + 1, producer.outputs.end());
      results.insert(results.end(), taken.results.begin() + 1, taken.results.end());
    }
    if (nodes_.size() == 1) return false;
    std::ranges::stable_partition(nodes_, is_contraction);
    results[0] = nodes_.back().outputs[0] = like(outputs[0]);
    last = {&builtin(op::fused), {}, outputs, {}, {{{}, std::move(nodes_), results}}};
    if (anchor_) rewriter_.replace_producer(*anchor_, std::move(last));
    return anchor_.has_value();
  }

 private:
  ValueId like(ValueId value) const { return rewriter_.ir().add_value({rewriter_.ir().values[value].type}); }

  /// A group's node has its own outputs, which stand for its members'.
  Node as_group(Node node) const {
    const ValueIds outputs = node.outputs;
    for (std::size_t i = 1; i < outputs.size(); ++i) node.outputs[i] = like(outputs[i]);
    const ValueIds results = node.outputs;
    return {&builtin(op::fused), {}, outputs, {}, {{{}, {std::move(node)}, results}}};
  }

  /// Whether all that the group reads besides `value` exists before that is computed.
  bool can_move_to_producer(ValueId value) const {
    const auto is_inner = [&](ValueId input) {
      return std::ranges::count(nodes_, ValueIds{input}, &Node::outputs) > 0;
    };
    return std::ranges::all_of(nodes_, [&](const Node& node) {
      return std::ranges::all_of(node.inputs, [&](ValueId input) {
        return input == value || is_inner(input) || rewriter_.precedes(input, value);
      });
    });
  }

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
    if (value == anchor_ || !rewriter_.is_in_open_block(value) || ir.type(value).shape != result.shape)
      return false;
    const Node& producer = *rewriter_.producer(value);
    const std::span<const Node> incoming = members(producer);
    // Floating sums are finished in the output's memory, so they must have its dtype.
    const auto has_fitting_sums = [&](const Node& product) {
      return ir.type(product.outputs[0]) == result || product.is_any({op::integer_matmul, op::integer_conv});
    };
    const bool fits = is_contraction(incoming[0])
                          ? std::ranges::none_of(nodes_, is_contraction) && has_fitting_sums(incoming[0])
                          : is_chain_link(ir, incoming[0]);
    if (!fits || producer.outputs[0] != value || nodes_.size() + incoming.size() > max_group_size ||
        (producer.outputs.size() > 1 && !can_move_to_producer(value)))
      return false;

    std::size_t uses_in_chain = 0;
    for (const Node& node : nodes_) {
      if (!is_contraction(node)) uses_in_chain += std::ranges::count(node.inputs, value);
    }
    return uses_in_chain == rewriter_.uses(value);
  }

  Rewriter& rewriter_;
  std::vector<Node> nodes_;
  std::optional<ValueId> anchor_;
};

bool absorb_producers(Rewriter& rewriter, Node& node) {
  return is_elementwise_chain(rewriter.ir(), node) && Group(rewriter, node).grow(node);
}

}  // namespace

bool is_elementwise_chain(const Ir& ir, const Node& node) {
  return is_chain_link(ir, members(node)[0]) && ir.type(node.outputs[0]).shape.has_rank();
}

void fuse(Ir& ir) {
  // A `dequantize` waits for a user that can take it in, so that what passes between two groups is the
  // levels.
  std::unordered_set<ValueId> awaited;
  if (has_operator(ir, op::dequantize)) {
    for_each_node(ir.main, [&](const Node& node) {
      if (is_chain_link(ir, node)) awaited.insert(node.inputs.begin(), node.inputs.end());
    });
  }
  const auto absorb = [&](Rewriter& rewriter, Node& node) {
    return !(node.is(op::dequantize) && awaited.contains(node.outputs[0])) &&
           absorb_producers(rewriter, node);
  };
  rewrite(ir, {expand_batch_norm, absorb});
  merge_updates(ir);
}

}  // namespace engine::detail
