#include "ops/layout.hpp"

#include "core/fail.hpp"

namespace engine::detail {
namespace {

/// For an operand with at least two axes.
MatmulLayout::Matrix as_matrix(const Ints& sizes, const Ints& strides, std::size_t batch_rank) {
  const Ints all = broadcast_strides(sizes, strides, batch_rank + 2);
  return {{all.begin(), all.end() - 2}, all[batch_rank], all[batch_rank + 1]};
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
