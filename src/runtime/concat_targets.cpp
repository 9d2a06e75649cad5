#include "runtime/concat_targets.hpp"

#include <ranges>

#include "core/strides.hpp"
#include "engine/core/error.hpp"

namespace engine::detail {
namespace {

/// Each of them may have to copy a part that has gaps.
constexpr std::size_t max_other_readers = 2;

Placed part_of(Placed whole, const Shape& shape, std::size_t axis, std::int64_t start) {
  whole.byte_offset += start * whole.strides[axis] * size_of(whole.type.dtype);
  whole.type.shape = shape;
  return whole;
}

}  // namespace

void ConcatTargets::survey(std::span<const Node> nodes, const ValueIds& results) {
  const auto is_concat = [](const Node& node) { return node.is(op::concat); };
  if (!builder_.device().is_cpu() || std::ranges::none_of(nodes, is_concat)) return;
  std::unordered_map<ValueId, std::size_t> uses;
  for (const Node& node : nodes) {
    if (!is_concat(node)) continue;
    for (const ValueId input : node.inputs) uses[input] = 0;
  }
  const auto count = [&](ValueId value) {
    if (const auto found = uses.find(value); found != uses.end()) ++found->second;
  };
  for (const Node& node : nodes) for_each_use(node, count);
  std::ranges::for_each(results, count);

  for (const Node& node : nodes) {
    if (!is_concat(node) || !builder_.bounded_sizes().symbols_of(ir_, node).empty()) continue;
    try {
      const TensorType whole{ir_.type(node.outputs[0]).dtype,
                             ir_.type(node.outputs[0]).shape.substitute(sizes_)};
      const std::size_t axis = whole.shape.axis(node.attributes.get(attr::axis));
      whole.shape.sizes();
      for (std::int64_t start = 0; const ValueId input : node.inputs) {
        const Shape shape = ir_.type(input).shape.substitute(sizes_);
        const std::int64_t length = shape[shape.axis(node.attributes.get(attr::axis))].value();
        Shape expected = whole.shape;
        expected[axis] = length;
        if (shape != expected) break;
        // A single slice does not show which layout the whole should have.
        if (length > 1 || axis == 0)
          parts_.insert(
              {input, {node.outputs[0], whole, axis, start, shape, uses[input] > 1 + max_other_readers}});
        start += length;
      }
    } catch (const ValueError&) {
      // Its sizes are not known yet, or do not fit. The node itself says so if it must.
    }
  }
  // A concatenation that a later one extends lies within that one's memory, and so do its parts.
  for (const Node& node : nodes | std::views::reverse | std::views::filter(is_concat)) {
    const auto outer = parts_.find(node.outputs[0]);
    if (outer == parts_.end() || outer->second.is_read_often ||
        outer->second.axis != outer->second.shape.axis(node.attributes.get(attr::axis)))
      continue;
    outer->second.holds_parts = true;
    for (const ValueId input : node.inputs) {
      const auto inner = parts_.find(input);
      if (inner == parts_.end() || inner->second.whole != node.outputs[0]) continue;
      inner->second.whole = outer->second.whole;
      inner->second.whole_type = outer->second.whole_type;
      inner->second.start += outer->second.start;
    }
  }
}

void ConcatTargets::offer(ValueId value, Operand& output) const {
  const auto part = parts_.find(value);
  if (part == parts_.end() || part->second.is_read_often || part->second.shape != Shape(output.sizes)) return;
  for (const Dim& size : part->second.whole_type.shape) output.whole_sizes.push_back(size.value());
}

Placed ConcatTargets::place(ValueId value, const TensorType& type, Device device, const Ints& strides) {
  const auto found = parts_.find(value);
  if (found == parts_.end() || found->second.shape != type.shape)
    return builder_.temporary(type, device, strides);
  const Part& part = found->second;
  const auto fits = [&](const Ints& whole) { return same_layout(type.shape.sizes(), strides, whole); };
  const auto whole = wholes_.find(part.whole);
  if (whole != wholes_.end() && fits(whole->second.strides))
    return part_of(whole->second, type.shape, part.axis, part.start);

  const Ints whole_strides = strides_in_order(part.whole_type.shape.sizes(), memory_order(strides));
  if (!fits(whole_strides)) return builder_.temporary(type, device, strides);
  // If an earlier part chose another layout, this memory only gives the kernel its gaps.
  const Placed memory = builder_.temporary(part.whole_type, device, whole_strides);
  wholes_.insert({part.whole, memory});
  return part_of(memory, type.shape, part.axis, part.start);
}

std::optional<Placed> ConcatTargets::finish(const Node& concat, const PlacedValues& parts,
                                            const TensorType& type) {
  const auto outer = parts_.find(concat.outputs[0]);
  const bool is_nested = outer != parts_.end() && outer->second.holds_parts;
  const auto found = wholes_.find(is_nested ? outer->second.whole : concat.outputs[0]);
  if (found == wholes_.end()) return std::nullopt;
  const Placed whole =
      is_nested ? part_of(found->second, outer->second.shape, outer->second.axis, outer->second.start)
                : found->second;
  if (!is_nested) wholes_.erase(found);
  if (whole.type != type) return std::nullopt;
  const std::size_t axis = type.shape.axis(concat.attributes.get(attr::axis));
  for (std::int64_t start = 0; const Placed& part : parts) {
    const Placed target = part_of(whole, part.type.shape, axis, start);
    if (part.buffer != target.buffer || part.byte_offset != target.byte_offset ||
        !same_layout(part.type.shape.sizes(), part.strides, target.strides))
      builder_.copy(part, target);
    start += part.type.shape[axis].value();
  }
  return whole;
}

}  // namespace engine::detail
