#include "runtime/direct_steps.hpp"

#include "core/tensor_detail.hpp"
#include "ir/control_ops.hpp"
#include "trace/eager.hpp"

namespace engine::detail {
namespace {

bool has_any(const std::set<std::string>& symbols, const std::set<std::string>& wanted) {
  return std::ranges::any_of(symbols, [&](const std::string& symbol) { return wanted.contains(symbol); });
}

}  // namespace

bool is_better_unplanned(const Ir& ir, const Node& node, const std::set<std::string>& changing) {
  if (changing.empty()) return false;
  const Node& first = members(node)[0];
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

std::vector<const Node*> updates_of_state(const Block& body, std::size_t state) {
  const auto is_scatter = [](const Node* node) { return node->is(op::scatter); };
  std::vector<const Node*> updates;
  ValueId value = body.results[state];
  for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
    if (node->outputs.size() != 1 || node->outputs[0] != value) continue;
    if (!is_scatter(&*node) && !node->is(op::reshape)) return {};
    value = updates.emplace_back(&*node)->inputs[0];
  }
  if (value != body.parameters[state] || std::ranges::none_of(updates, is_scatter)) return {};

  std::set<ValueId> links{value};
  for (const Node* update : updates) links.insert(update->outputs[0]);
  std::size_t uses = 0;
  const auto count = [&](ValueId used) { uses += links.count(used); };
  for (const Node& node : body.nodes) for_each_use(node, count);
  std::ranges::for_each(body.results, count);
  return uses == links.size() ? updates : std::vector<const Node*>();
}

Tensor GrowingTensor::concat(const Node& node, const Tensors& parts) {
  const auto is_last = [&](const Tensor& part) { return identity_of(part) == identity_of(last_); };
  const auto kept = last_.defined() ? std::ranges::find_if(parts, is_last) : parts.end();
  if (kept == parts.end()) {
    room_ = {};
    return last_ = evaluate(*node.op, parts, node.attributes)[0];
  }
  const TensorType type = infer_types(*node.op, types_of(parts), node.attributes)[0];
  const std::size_t axis = type.shape.axis(node.attributes.get(attr::axis));
  const auto length_of = [&](const Tensor& tensor) { return tensor.shape()[axis].value(); };
  const std::int64_t length = type.shape[axis].value();
  std::int64_t before = 0;
  for (auto part = parts.begin(); part != kept; ++part) before += length_of(*part);

  std::int64_t start = start_ - before;
  const bool fits = room_.defined() && start >= 0 && start + length <= length_of(room_);
  if (!fits) {
    start = kept != parts.begin() ? length / 2 : 0;
    Shape larger = type.shape;
    larger[axis] = start + length + (kept + 1 != parts.end() ? length / 2 : 0);
    room_ = Tensor::empty(larger, type.dtype, last_.device());
  }
  const auto view_at = [&](std::int64_t position, const Shape& shape) {
    return view_of(room_, shape, room_.strides(), position * room_.strides()[axis]);
  };
  std::int64_t position = start_ = start;
  for (auto part = parts.begin(); part != parts.end(); position += length_of(*part++)) {
    if (!fits || part != kept) view_at(position, part->shape()).copy_from(*part);
  }
  return last_ = view_at(start, type.shape);
}

}  // namespace engine::detail
