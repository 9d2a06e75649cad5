#include "ops/shaping.hpp"

#include "core/tensor_detail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"

namespace engine::detail {

Tensor as_scalar(const Dim& size, DType dtype) {
  if (size.is_static()) return cast_on_cpu(Tensor::scalar(size.value()), dtype);
  return cast(reshape(sizes_as_tensor({size}), {}), dtype);
}

Ints axes_from(std::size_t first, const Tensor& x) {
  Ints axes;
  for (std::size_t axis = first; axis < x.rank(); ++axis) axes.push_back(static_cast<std::int64_t>(axis));
  return axes;
}

Tensor aligned_at(const Tensor& x, const Tensor& reference, std::int64_t axis) {
  Shape shape = x.shape();
  while (reference.shape().axis(axis) + shape.rank() < reference.rank()) shape.push_back(1);
  return reshape(x, shape);
}

Shape with_axis(Shape shape, std::int64_t axis, const Shape& sizes) {
  std::size_t at = shape.axis(axis);
  shape.erase(at);
  for (const Dim& size : sizes) shape.insert(at++, size);
  return shape;
}

Tensor repeated(const Tensor& x, const Shape& times) {
  Shape single;
  Shape copies;
  Shape merged;
  for (std::size_t axis = 0; axis < times.size(); ++axis) {
    const Dim& size = x.shape()[axis];
    for (Shape* shape : {&single, &copies}) shape->push_back(size);
    merged.push_back(size * times[axis]);
    if (times[axis] == 1) continue;
    single.push_back(1);
    copies.push_back(times[axis]);
  }
  return single == copies ? x : reshape(broadcast_to(reshape(x, single), copies), merged);
}

Tensor pad_or_crop(Tensor x, const Shape& before, const Shape& after, const TensorLike& value) {
  Shape shape = x.shape();
  Shape added_before;
  Shape added_after;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    added_before.push_back(max(before[axis], 0));
    added_after.push_back(max(after[axis], 0));
    shape[axis] = shape[axis] + before[axis] + after[axis];
  }
  if (added_before != Shape(shape.size(), 0) || added_after != added_before)
    x = pad(x, added_before, added_after, value);
  // Cropping may reach into the padding at the other end.
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (before[axis].is_nonnegative() && after[axis].is_nonnegative()) continue;
    x = slice(x, axis, max(-before[axis], 0), max(x.dim(axis) + min(after[axis], 0), 0));
  }
  return x.shape() == shape ? x : reshape(x, shape);
}

Tensor with_length(const Tensor& x, std::int64_t axis, const Dim& length, const TensorLike& value) {
  const Shape none(x.rank(), 0);
  return pad_or_crop(x, none, with_axis(none, axis, {length - x.dim(axis)}), value);
}

Tensor index_within(const Tensor& index, const Tensor& size, Border border) {
  if (border == Border::edge) return minimum(maximum(index, 0), size - 1);
  if (border == Border::wrap) return index % size;
  const Tensor period = border == Border::reflect ? maximum(2 * size - 2, 1) : 2 * size;
  const Tensor phase = index % period;
  return minimum(phase, (border == Border::reflect ? period : period - 1) - phase);
}

Tensors unravel(Tensor positions, const Shape& shape) {
  Tensors coordinates(shape.rank());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const Tensor size = as_scalar(max(shape[axis], 1));
    const Tensor rest = trunc_div(positions, size);
    coordinates[axis] = axis == 0 ? positions : positions - rest * size;
    positions = rest;
  }
  return coordinates;
}

}  // namespace engine::detail
