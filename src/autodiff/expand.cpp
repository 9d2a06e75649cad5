#include "autodiff/expand.hpp"

#include "autodiff/backward.hpp"
#include "autodiff/batcher.hpp"
#include "core/fail.hpp"
#include "engine/ops/movement.hpp"
#include "ir/control_ops.hpp"
#include "ir/linked_passes.hpp"
#include "passes/rewriter.hpp"

namespace engine::detail {
namespace {

/// Moves reads out of a branch or loop that does not assign to their variable. They cost nothing outside, and
/// inside each would be saved for the gradient.
bool hoist_reads(Rewriter& rewriter, Node& node) {
  if (!node.is(op::branch) && !node.is(op::while_loop)) return false;
  std::set<ValueId> assigned;
  for (const Block& block : node.blocks) {
    for_each_node(block, [&](const Node& inner) {
      if (inner.is(op::assign)) assigned.insert(inner.inputs[0]);
    });
  }
  std::map<ValueId, ValueId> reads;  // by variable
  for (Block& block : node.blocks) {
    std::unordered_map<ValueId, ValueId> hoisted;
    std::erase_if(block.nodes, [&](const Node& inner) {
      if (!inner.is(op::read) || assigned.contains(inner.inputs[0])) return false;
      if (!reads.contains(inner.inputs[0]))
        reads[inner.inputs[0]] = rewriter.value_of(rewriter.tensor(inner.inputs[0]));
      hoisted[inner.outputs[0]] = reads[inner.inputs[0]];
      return true;
    });
    replace_uses(block, hoisted);
  }
  return false;
}

bool expand_gradient(Rewriter& rewriter, Node& node) {
  if (!node.is(op::gradient)) return false;
  const Node* enter = rewriter.producer(node.inputs[0]);
  if (enter == nullptr || !enter->is(op::enter)) {
    fail<UnsupportedError>(
        "the function that vjp or linearize returned is called outside the branch, loop or vmap that made "
        "it");
  }
  const auto outputs = node.attributes.get(attr::outputs);
  const bool reports_use = node.attributes.get(attr::reports_use);
  ValueIds roots(enter->outputs.begin() + 1, enter->outputs.end());
  const std::size_t inputs = roots.size();
  roots.insert(roots.end(), node.inputs.begin() + 1 + 2 * outputs, node.inputs.end());

  Backward::Nodes nodes = rewriter.nodes_from(node.inputs[0]);
  nodes.erase(nodes.begin());
  Backward backward(rewriter.ir(), std::move(nodes), roots, reports_use);
  for (std::int64_t i = 1; i <= outputs; ++i)
    backward.seed(node.inputs[i], rewriter.tensor(node.inputs[outputs + i]));
  backward.run();

  Tensors results;
  Tensors uses;
  for (const ValueId root : roots) {
    const std::optional<Contribution> found = backward.gradient(root);
    if (reports_use && results.size() >= inputs)
      uses.push_back(found && found->is_present.defined() ? found->is_present
                                                          : Tensor::scalar(found.has_value()));
    results.push_back(found ? found->value : broadcast_zeros(rewriter.ir().type(root)));
  }
  results.insert(results.end(), uses.begin(), uses.end());
  return rewriter.replace_reshaped(node, results);
}

bool expand_vmap(Rewriter& rewriter, Node& node) {
  return node.is(op::vmap) && rewriter.replace_reshaped(node, run_batched(rewriter.ir(), node.blocks[0],
                                                                          rewriter.tensors(node.inputs)));
}

bool drop_marker(Rewriter& rewriter, Node& node) {
  if (node.is(op::leave)) return rewriter.replace(node, {node.inputs.begin() + 1, node.inputs.end()});
  if (!node.is(op::enter)) return false;
  ValueIds values = node.inputs;
  values.insert(values.begin(), rewriter.value_of(Tensor::scalar(0.0F)));
  return rewriter.replace(node, values);
}

}  // namespace

bool has_transforms(const Ir& ir) {
  bool found = false;
  for_each_node(ir.main, [&](const Node& node) { found = found || node.is(op::enter) || node.is(op::vmap); });
  return found;
}

void expand_transforms(Ir& ir) { rewrite(ir, {hoist_reads, expand_gradient, expand_vmap}); }

const Op& transform_op(op::Id id) {
  linked_passes().expand_transforms = expand_transforms;
  return builtin(id);
}

void remove_regions(Ir& ir) { rewrite(ir, {drop_marker}); }

}  // namespace engine::detail
