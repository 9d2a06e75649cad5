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

/// A host's operator may not.
bool takes_float32(const Ir& ir, const Node& node) {
  TensorTypes types = ir.types(node.inputs);
  for (TensorType& type : types) type.dtype = is_half(type.dtype) ? DType::float32 : type.dtype;
  try {
    node.op->dtypes({types, node.attributes});
    return true;
  } catch (const TypeError&) {
    return false;
  }
}

using WideValues = std::unordered_map<ValueId, ValueId>;  // by the half value that they may stand for

/// A cast of a half value starts from the float32 one.
bool cast_from_wide(Rewriter& rewriter, Node& node, const WideValues& wide) {
  const auto found = node.is(op::cast) ? wide.find(node.inputs[0]) : wide.end();
  return found != wide.end() && rewriter.replace(node, cast(rewriter.tensor(found->second),
                                                            rewriter.ir().type(node.outputs[0]).dtype));
}

/// Replaces a node by its float32 form and casts.
bool compute_wide(Rewriter& rewriter, Node& node, WideValues& wide, bool keeps_results) {
  Ir& ir = rewriter.ir();
  Tensors inputs = rewriter.tensors(node.inputs);
  for (Tensor& input : inputs) {
    if (!is_half(input.dtype())) continue;
    const auto found = wide.find(rewriter.value_of(input));
    input = found != wide.end() ? rewriter.tensor(found->second) : cast(input, DType::float32);
  }
  ValueIds results = rewriter.values_of(engine::apply(*node.op, inputs, node.attributes));
  for (std::size_t i = 0; i < results.size(); ++i) {
    const DType stored = ir.type(node.outputs[i]).dtype;
    if (!is_half(stored)) continue;
    const ValueId result = results[i];
    ir.values[result].name = ir.values[node.outputs[i]].name;  // for error messages
    results[i] = rewriter.value_of(cast(rewriter.tensor(result), stored));
    if (keeps_results) wide[results[i]] = result;
  }
  return rewriter.replace(node, results);
}

class Widening {
 public:
  Widening(std::unordered_set<ValueId> inner, bool is_for_device, bool prefers_bfloat16)
      : inner_(std::move(inner)), is_for_device_(is_for_device), prefers_bfloat16_(prefers_bfloat16) {}

  bool operator()(Rewriter& rewriter, Node& node) {
    if (cast_from_wide(rewriter, node, wide_)) return true;
    return widens(rewriter, node) && compute_wide(rewriter, node, wide_, true);
  }

 private:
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

  std::unordered_set<ValueId> inner_;
  bool is_for_device_;
  bool prefers_bfloat16_;
  WideValues wide_;
};

}  // namespace

// A CPU computes in float32 anyway. So a result is rounded and widened again in its producer's epilogue, and
// no kernel converts its operands.
void round_in_float32(Ir& ir, bool prefers_bfloat16) {
  WideValues exact;
  rewrite(
      ir, {[&](Rewriter& rewriter, Node& node) {
        const auto is_rounded = [&](ValueId value) {
          const DType dtype = ir.type(value).dtype;
          return rewriter.producer(value, op::cast) != nullptr && is_half(dtype) &&
                 !(dtype == DType::bfloat16 && prefers_bfloat16);
        };
        if (cast_from_wide(rewriter, node, exact)) return true;
        const bool is_exact = node.op->view || node.is_any({op::concat, op::gather, op::relu, op::max_pool});
        return std::ranges::any_of(node.inputs, is_rounded) && can_widen(node) && takes_float32(ir, node) &&
               compute_wide(rewriter, node, exact, is_exact);
      }});
}

void widen_inner_values(Ir& ir, bool is_for_device, bool prefers_bfloat16) {
  std::unordered_set<ValueId> inner = inner_values(ir);
  if (!inner.empty()) rewrite(ir, {Widening(std::move(inner), is_for_device, prefers_bfloat16)});
}

}  // namespace engine::detail
