#include "ops/layout.hpp"

#include "core/fail.hpp"

namespace engine::detail {
namespace {

/// For an operand with at least two axes.
MatmulLayout::Matrix as_matrix(const Ints& sizes, const Ints& strides, std::size_t batch_rank) {
  const Ints all = broadcast_strides(sizes, strides, batch_rank + 2);
  return {{all.begin(), all.end() - 2}, all[batch_rank], all[batch_rank + 1]};
}

/// Nothing if the axes form more than two runs.
std::optional<Lines> lines_of(const Operand& input, const Ints& axes) {
  Lines lines;
  for (const std::int64_t axis : memory_order(input.strides)) {
    const std::int64_t size = input.sizes[axis];
    const bool is_along = std::ranges::count(axes, axis) > 0;
    if (is_along && size != 1 && lines.inner != 1) {
      if (lines.leading != 1 || lines.outer != 1) return std::nullopt;
      lines = {.leading = lines.length, .outer = lines.inner};
    }
    (is_along ? lines.length : lines.length != 1 ? lines.inner : lines.outer) *= size;
  }
  return lines;
}

}  // namespace

void follow_input_layout(KernelRequest& request) {
  Operand& output = request.outputs[0];
  const auto long_axes = [](const Operand& operand) {
    std::size_t count = 0;
    for (std::size_t axis = 0; axis < operand.sizes.size(); ++axis) {
      if (operand.sizes[axis] > 1 && operand.strides[axis] != 0) ++count;
    }
    return count;
  };
  for (const Operand& input : request.inputs) {
    if (input.sizes.size() != output.sizes.size() || long_axes(input) != long_axes(output)) continue;
    output.require_order(memory_order(input.strides));
    return;
  }
}

void allow_row_gaps(Operand& output) {
  if (!output.whole_sizes.empty()) output.allow_row_gaps(memory_order(output.strides));
}

Walk elementwise_walk(const KernelRequest& request) {
  const Operand& output = request.outputs[0];
  std::vector<Ints> strides;
  strides.reserve(request.inputs.size() + 1);
  for (const Operand& input : request.inputs) {
    strides.push_back(broadcast_strides(input.sizes, input.strides, output.sizes.size()));
  }
  for (const Operand& each : request.outputs) strides.push_back(each.strides);
  return {output.sizes, strides};
}

Ints order_with_last(std::size_t rank, const Ints& last) {
  Ints order;
  for (std::int64_t axis = 0; axis < static_cast<std::int64_t>(rank); ++axis) {
    if (std::ranges::count(last, axis) == 0) order.push_back(axis);
  }
  for (const std::int64_t axis : last) order.push_back(axis);
  return order;
}

Ints sorted_axes(const Shape& shape, const Ints& axes) {
  if (axes.empty()) return order_with_last(shape.rank(), {});
  Ints sorted;
  for (const std::int64_t axis : axes) sorted.push_back(static_cast<std::int64_t>(shape.axis(axis)));
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end()) fail("the axes {} name an axis twice", axes);
  return sorted;
}

std::int64_t require_axis_last(KernelRequest& request) {
  Operand& input = request.inputs[0];
  const Ints axis = sorted_axes(input.sizes, {request.attribute(attr::axis)});
  input.require_order(order_with_last(input.sizes.size(), axis));
  request.outputs[0].strides = input.strides;
  return input.sizes[axis[0]];
}

Lines require_lines(Operand& input, const Ints& axes, std::int64_t shortest) {
  const auto reorder = [&](bool axes_first) {
    Ints order = memory_order(input.strides);
    std::stable_partition(order.begin(), order.end(), [&](std::int64_t axis) {
      return (std::ranges::count(axes, axis) > 0) == axes_first;
    });
    input.require_order(order);
    return lines_of(input, axes).value();
  };
  if (!is_dense(input.sizes, input.strides)) input.require_order(memory_order(input.strides));
  const std::optional<Lines> own = lines_of(input, axes);
  if (!own) return reorder(false);
  if (own->inner == 1) return own->length < shortest && own->outer >= 8 * shortest ? reorder(true) : *own;
  return own->inner < shortest && own->length >= 8 * shortest ? reorder(false) : *own;
}

Lines require_reduced_lines(KernelRequest& request, const Ints& axes, std::int64_t shortest) {
  const Lines lines = require_lines(request.inputs[0], axes, shortest);
  const bool keep_dims = request.attribute(attr::keep_dims);
  Ints order;
  for (const std::int64_t axis : memory_order(request.inputs[0].strides)) {
    const std::int64_t dropped_before = std::ranges::lower_bound(axes, axis) - axes.begin();
    if (keep_dims || std::ranges::count(axes, axis) == 0)
      order.push_back(keep_dims ? axis : axis - dropped_before);
  }
  request.outputs[0].require_order(order);
  return lines;
}

Lines require_gathered_lines(KernelRequest& request, std::int64_t index_axes) {
  Operand& input = request.inputs[0];
  const auto axis = static_cast<std::int64_t>(Shape(input.sizes).axis(request.attribute(attr::axis)));
  if (!is_dense(input.sizes, input.strides)) input.require_order(memory_order(input.strides));
  Lines lines;
  Ints order;
  for (bool is_inner = false; const std::int64_t each : memory_order(input.strides)) {
    (each == axis ? lines.length : is_inner ? lines.inner : lines.outer) *= input.sizes[each];
    is_inner = is_inner || each == axis;
    for (std::int64_t i = 0; i < (each == axis ? index_axes : 1); ++i)
      order.push_back(each <= axis ? each + i : each + index_axes - 1);
  }
  request.outputs[0].require_order(order);
  return lines;
}

MatmulLayout::MatmulLayout(const KernelRequest& request) {
  Operand left = request.inputs[0];
  Operand right = request.inputs[1];
  if (left.sizes.size() == 1) {
    left.sizes.insert(0, 1);
    left.strides.insert(0, 0);
  }
  if (right.sizes.size() == 1) {
    right.sizes.push_back(1);
    right.strides.push_back(0);
  }
  const std::size_t batch_rank = std::max(left.sizes.size(), right.sizes.size()) - 2;
  batch_sizes = {request.outputs[0].sizes.begin(), request.outputs[0].sizes.begin() + batch_rank};
  rows = left.sizes[left.sizes.size() - 2];
  depth = left.sizes.back();
  columns = right.sizes.back();
  a = as_matrix(left.sizes, left.strides, batch_rank);
  b = as_matrix(right.sizes, right.strides, batch_rank);
}

}  // namespace engine::detail
