// A `switch_layer` skips each function that has no rows by a branch, for which the host would have to wait
// for the device. But kernels without rows return at once, so both arms can run, and all the functions'
// kernels can share launches.
#include "engine/ops/elementwise.hpp"
#include "passes/rewriter.hpp"
#include "runtime/bounded_sizes.hpp"

namespace engine::detail {
namespace {

/// Whether it has no effect, finds no error, and gives a result also without rows.
bool can_run_idle(const Ir& ir, const Node& node, const BoundedSizes& counts) {
  const bool has_rows = !counts.symbols_of(ir, node).empty();
  if (node.op->view) return !has_rows || counts.keeps_view(ir, node);
  if (node.op->kind == OpKind::elementwise) {
    const TensorType& result = ir.type(node.outputs[0]);
    return !node.op->has_effect && !is_integer(result.dtype) &&
           has_rows == counts.is_bounded(result.shape.count());
  }
  return node.is_any({op::read, op::uninitialized, op::unpack, op::repeat_blocks, op::concat, op::pad,
                      op::unslice, op::matmul, op::sum, op::sum_to, op::mean, op::softmax, op::log_softmax,
                      op::rms_norm, op::layer_norm, op::layer_norm_gradient});
}

ValueId either(Rewriter& rewriter, ValueId condition, ValueId if_true, ValueId if_false) {
  if (rewriter.producer(if_true, op::uninitialized) != nullptr) return if_false;
  if (rewriter.producer(if_false, op::uninitialized) != nullptr) return if_true;
  const Tensors x = rewriter.tensors({condition, if_true, if_false});
  return rewriter.value_of(where(x[0], x[1], x[2]));
}

}  // namespace

void inline_routed_branches(Ir& ir) {
  const BoundedSizes counts({}, bounded_measures(ir), {});
  const auto rule = [&](Rewriter& rewriter, Node& node) {
    const auto can_run = [&](const Block& arm) {
      return ir.types(arm.results) == ir.types(node.outputs) &&
             std::ranges::all_of(arm.nodes, [&](const Node& each) { return can_run_idle(ir, each, counts); });
    };
    if (!node.is(op::branch) || ir.type(node.inputs[0]).dtype != DType::boolean ||
        counts.symbols_of(ir, node).empty() || !std::ranges::all_of(node.blocks, can_run))
      return false;
    for (Block& arm : node.blocks) rewriter.splice(arm);
    ValueIds results;
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      results.push_back(
          either(rewriter, node.inputs[0], node.blocks[1].results[i], node.blocks[0].results[i]));
    return rewriter.replace(node, results);
  };
  if (!counts.empty()) rewrite(ir, {rule});
}

}  // namespace engine::detail
