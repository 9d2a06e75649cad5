#include "autodiff/batcher.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/fail.hpp"
#include "engine/ops/movement.hpp"
#include "ir/control_ops.hpp"
#include "ops/batching.hpp"
#include "ops/gradients.hpp"
#include "trace/replay.hpp"

namespace engine::detail {
namespace {

class Batcher final : public Replay {
 public:
  Batcher(const Ir& graph, const Block& block, Dim size) : Replay(graph), size_(std::move(size)) {
    for_each_node(block, [&](const Node& node) {
      if (node.is(op::leave) && !node.blocks.empty()) custom_tokens_.insert(node.inputs[0]);
    });
  }

  /// The arguments and the results are batched.
  Tensors run_block(const Block& block, const Tensors& arguments) {
    batched_.insert(block.parameters.begin(), block.parameters.end());
    Replay::run(block, arguments);
    return all_batched(block.results);
  }

  void run(const Node& node) override {
    if (node.is(op::enter) || node.is(op::leave)) return run_marker(node);
    if (!differs_by_example(node)) return Replay::run(node);
    if (node.is(op::ensure)) return Replay::run(node);  // one check covers the batch
    if (node.is(op::assign))
      fail<RuntimeError>("vmap: each example would assign another value to one parameter");
    Tensors results = run_whole(node);
    if (results.empty()) results = run_each(node);
    bind(node.outputs, results);
    batched_.insert(node.outputs.begin(), node.outputs.end());
  }

 private:
  Tensors all_batched(std::span<const ValueId> values) const {
    Tensors all;
    for (const ValueId value : values) {
      const Tensor given = tensor(value);
      all.push_back(batched_.contains(value) ? given : broadcast_to(given, with_front(size_, given.shape())));
    }
    return all;
  }

  bool differs_by_example(const Node& node) const {
    bool differs = false;
    const auto note_source = [&](const Node& inner) {
      const bool draws_numbers = inner.op->has_effect && inner.op->batch;
      differs = differs || draws_numbers || (inner.is(op::leave) && !inner.blocks.empty());
    };
    note_source(node);
    for (const Block& block : node.blocks) for_each_node(block, note_source);
    for_each_use(node, [&](ValueId value) { differs = differs || batched_.contains(value); });
    return differs;
  }

  /// A custom gradient is taken per example, so all that passes its markers becomes batched.
  void run_marker(const Node& node) {
    const bool enters = node.is(op::enter);
    const ValueIds from(node.inputs.begin() + (enters ? 0 : 1), node.inputs.end());
    const ValueIds to(node.outputs.begin() + (enters ? 1 : 0), node.outputs.end());
    const bool is_custom = custom_tokens_.contains(enters ? node.outputs[0] : node.inputs[0]);
    const Tensors passing = is_custom ? all_batched(from) : tensors(from);
    if (enters) {
      enter(node, passing);
    } else {
      leave(node, passing, [&](const Tensors& arguments) { return run_block(node.blocks[0], arguments); });
    }
    for (std::size_t i = 0; i < to.size(); ++i) {
      if (is_custom || batched_.contains(from[i])) batched_.insert(to[i]);
    }
  }

  /// Nothing if there is no rule for this call.
  Tensors run_whole(const Node& node) {
    if (node.is(op::branch) && !batched_.contains(node.inputs[0]) && !node.outputs.empty())
      return branch(tensor(node.inputs[0]), node.blocks.size(),
                    [&](std::size_t arm) { return run_block(node.blocks[arm], {}); });
    const Op& op = *node.op;
    const Attributes attributes = attributes_of(node);
    BatchCall call{op, tensors(node.inputs), {}, size_, attributes};
    for (const ValueId input : node.inputs) call.batched.push_back(batched_.contains(input));
    if (op.batch) return op.batch(call);
    if (op.kind == OpKind::elementwise) return batch_broadcasting(call);
    return op.kind == OpKind::reduction ? batch_reduction(call) : Tensors();
  }

  Tensors run_each(const Node& node) const {
    if (!size_.is_static())
      fail<UnsupportedError>(
          "vmap: {} is applied to one example at a time, so the mapped size must be fixed, not {}",
          node.op->name, size_);
    const ValueIds used = free_values(ir(), {&node, 1});
    std::vector<Tensors> columns(node.outputs.size());
    for (std::int64_t example = 0; example < size_.value(); ++example) {
      Replay single = for_nodes({&node, 1});
      for (const ValueId value : used) {
        if (batched_.contains(value)) single.bind(value, select(tensor(value), 0, example));
      }
      single.run(node);
      for (std::size_t i = 0; i < columns.size(); ++i) columns[i].push_back(single.tensor(node.outputs[i]));
    }
    Tensors results;
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const TensorType& type = ir().type(node.outputs[i]);
      results.push_back(size_ == 0 ? broadcast_zeros({type.dtype, with_front(0, type.shape)})
                                   : stack(columns[i]));
    }
    return results;
  }

  Dim size_;
  std::unordered_set<ValueId> batched_;
  std::unordered_set<ValueId> custom_tokens_;
};

}  // namespace

Tensors run_batched(const Ir& ir, const Block& block, const Tensors& arguments) {
  for (const Node& node : block.nodes) {
    if (has_dynamic_shapes(ir, node))
      fail<UnsupportedError>("vmap: a shape in the mapped function depends on data");
  }
  return Batcher(ir, block, arguments[0].dim(0)).run_block(block, arguments);
}

}  // namespace engine::detail
