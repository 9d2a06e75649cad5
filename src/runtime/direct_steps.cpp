#include "runtime/direct_steps.hpp"

#include "core/tensor_access.hpp"
#include "graph/control_ops.hpp"
#include "graph/eager.hpp"

namespace engine::detail {
namespace {

bool has_any(const std::set<std::string>& symbols, const std::set<std::string>& wanted) {
  return std::ranges::any_of(symbols, [&](const std::string& symbol) { return wanted.contains(symbol); });
}

}  // namespace

bool is_better_unplanned(const Ir& ir, const Node& node, const std::set<std::string>& changing) {
  if (changing.empty()) return false;
  const Node& first = node.is(control_ops().fused) ? node.blocks[0].nodes[0] : node;
  if (!first.blocks.empty() || first.op->has_effect || first.op->is_pinned) return false;
  const auto changes = [&](ValueId value) {
    std::set<std::string> symbols;
    for (const Dim& size : ir.type(value).shape) size.collect_symbols(symbols);
    return has_any(symbols, changing);
  };
  if (first.op->kind == OpKind::contraction || first.op->flops_per_element)
    return std::ranges::all_of(first.inputs, changes);
  std::set<std::string> mentioned;
  first.attributes.collect_symbols(mentioned);
  return has_any(mentioned, changing) || std::ranges::any_of(first.inputs, changes) ||
         std::ranges::any_of(first.outputs, changes);
}

Tensor GrowingTensor::concat(const Node& node, const Tensors& parts) {
  const bool extends = last_.defined() && &TensorAccess::impl(parts[0]) == &TensorAccess::impl(last_);
  if (!extends) {
    room_ = {};
    return last_ = evaluate(*node.op, parts, node.attributes)[0];
  }
  const TensorType type = infer_types(*node.op, types_of(parts), node.attributes)[0];
  const std::size_t axis = type.shape.axis(node.attributes.get<std::int64_t>("axis"));
  const bool fits = room_.defined() && type.shape[axis].value() <= room_.shape()[axis].value();
  if (!fits) {
    Shape larger = type.shape;
    larger[axis] = larger[axis] + larger[axis] / 2;
    room_ = Tensor::empty(larger, type.dtype, last_.device());
  }
  std::int64_t position = 0;
  for (const Tensor& part : parts) {
    if (!fits || &part != parts.data())
      view_of(room_, part.shape(), room_.strides(), position * room_.strides()[axis]).copy_from(part);
    position += part.shape()[axis].value();
  }
  return last_ = view_of(room_, type.shape, room_.strides());
}

}  // namespace engine::detail
