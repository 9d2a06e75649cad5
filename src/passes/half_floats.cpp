// Half floats are a way to store tensors. Between two operators a value keeps float32, so a layer that a file
// spells out, such as a norm with its squares, has the range and precision of the single operator.
#include <unordered_set>

#include "engine/core/error.hpp"
#include "engine/ops/elementwise.hpp"
#include "ir/control_ops.hpp"
#include "passes/passes.hpp"
#include "passes/rewriter.hpp"

namespace engine::detail {
namespace {

/// Whether the same call on float32 inputs means the same.
bool can_widen(const Node& node) {
  const auto names_dtype = [](const auto& entry) { return std::holds_alternative<DType>(entry.second); };
  return node.blocks.empty() && !node.op->has_effect && !node.op->is_pinned &&
         std::ranges::none_of(node.attributes, names_dtype);
}

/// The others only move values, mostly of a large tensor that is not worth converting.
bool computes(const Node& node) {
  return !node.op->view && node.op->precision != Precision::unchanged && !node.is(op::scatter);
}

/// The half values that an operator goes on to compute with, perhaps after they are moved or cast.
std::unordered_set<ValueId> inner_values(const Ir& ir) {
  std::vector<const Node*> nodes;
  for_each_node(ir.main, [&](const Node& node) { nodes.push_back(&node); });
  std::unordered_set<ValueId> inner;
  const auto is_inner = [&](ValueId value) { return inner.contains(value); };
  for (auto at = nodes.rbegin(); at != nodes.rend(); ++at) {
    const Node& node = **at;
    if (!node.is(op::cast) &&
        !(can_widen(node) && (computes(node) || std::ranges::any_of(node.outputs, is_inner))))
      continue;
    for (const ValueId input : node.inputs) {
      if (is_half(ir.type(input).dtype)) inner.insert(input);
    }
  }
  return inner;
}

bool is_weight(const Rewriter& rewriter, ValueId value) {
  const Node* producer = rewriter.producer(value);
  while (producer != nullptr && producer->op->view) producer = rewriter.producer(value = producer->inputs[0]);
  return producer != nullptr ? producer->is(op::read) : rewriter.constant(value) != nullptr;
}

class Widening {
 public:
  Widening(std::unordered_set<ValueId> inner, bool is_for_device, bool prefers_bfloat16)
      : inner_(std::move(inner)), is_for_device_(is_for_device), prefers_bfloat16_(prefers_bfloat16) {}

  bool operator()(Rewriter& rewriter, Node& node) {
    const Ir& ir = rewriter.ir();
    if (node.is(op::cast) && wide_.contains(node.inputs[0]))
      return rewriter.replace(node,
                              cast(rewriter.tensor(wide_[node.inputs[0]]), ir.type(node.outputs[0]).dtype));
    if (!widens(rewriter, node)) return false;

    Tensors inputs = rewriter.tensors(node.inputs);
    for (Tensor& input : inputs) input = is_half(input.dtype()) ? as_float32(rewriter, input) : input;
    ValueIds results = rewriter.values_of(engine::apply(*node.op, inputs, node.attributes));
    for (std::size_t i = 0; i < results.size(); ++i) {
      const DType stored = ir.type(node.outputs[i]).dtype;
      if (!is_half(stored)) continue;
      const ValueId wide = results[i];
      rewriter.ir().values[wide].name = ir.values[node.outputs[i]].name;  // for error messages
      wide_[results[i] = rewriter.value_of(cast(rewriter.tensor(wide), stored))] = wide;
    }
    return rewriter.replace(node, results);
  }

 private:
  Tensor as_float32(Rewriter& rewriter, const Tensor& x) const {
    const auto found = wide_.find(rewriter.value_of(x));
    return found != wide_.end() ? rewriter.tensor(found->second) : cast(x, DType::float32);
  }

  bool widens(const Rewriter& rewriter, const Node& node) const {
    const Ir& ir = rewriter.ir();
    const auto has_half = [&](ValueId value) { return is_half(ir.type(value).dtype); };
    if (std::ranges::none_of(node.inputs, has_half) || !can_widen(node) || is_faster_in_half(rewriter, node))
      return false;
    const bool takes_wide =
        std::ranges::any_of(node.inputs, [&](ValueId input) { return wide_.contains(input); });
    const bool gives_inner =
        std::ranges::any_of(node.outputs, [&](ValueId output) { return inner_.contains(output); });
    return (computes(node) ? takes_wide || gives_inner : takes_wide && gives_inner) &&
           takes_float32(ir, node);
  }

  /// Some hardware multiplies half floats faster, and sums them in float32. bfloat16 has the range for any
  /// such sum. float16 lacks it for products of two activations, such as attention's scores.
  bool is_faster_in_half(const Rewriter& rewriter, const Node& node) const {
    if (node.op->kind != OpKind::contraction) return false;
    if (rewriter.ir().type(node.outputs[0]).dtype == DType::bfloat16)
      return is_for_device_ || prefers_bfloat16_;
    return is_for_device_ &&
           std::ranges::any_of(node.inputs, [&](ValueId input) { return is_weight(rewriter, input); });
  }

  /// A host's operator may not.
  static bool takes_float32(const Ir& ir, const Node& node) {
    TensorTypes types = ir.types(node.inputs);
    for (TensorType& type : types) type.dtype = is_half(type.dtype) ? DType::float32 : type.dtype;
    try {
      node.op->dtypes({types, node.attributes});
      return true;
    } catch (const TypeError&) {
      return false;
    }
  }

  std::unordered_set<ValueId> inner_;
  bool is_for_device_;
  bool prefers_bfloat16_;
  std::unordered_map<ValueId, ValueId> wide_;  // by the half value that was rounded from it
};

}  // namespace

void widen_inner_values(Ir& ir, bool is_for_device, bool prefers_bfloat16) {
  std::unordered_set<ValueId> inner = inner_values(ir);
  if (!inner.empty()) rewrite(ir, {Widening(std::move(inner), is_for_device, prefers_bfloat16)});
}

}  // namespace engine::detail
