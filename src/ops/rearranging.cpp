// Functions that repeat, shift or mask elements, as compositions of views and gathers.
#include "core/tensor_detail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "ir/inference.hpp"
#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/shaping.hpp"
#include "ops/window.hpp"

namespace engine {

using namespace detail;

namespace {

/// For each element of the last two axes, the diagonal on which it lies.
Tensor diagonal_numbers(const Tensor& x) {
  if (x.rank() < 2) fail("a triangle needs matrices, got {}", x.type());
  return arange(x.dim(-1)) - unsqueeze(arange(x.dim(-2)), {1});
}

/// Repeating an axis of size 1 makes only a view, through which a change in place would reach x.
Tensor apart_from(const Tensor& x, const Tensor& y) {
  return y.is_traced() || storage_of(y) != storage_of(x) ? y : full_like(y, y);
}

}  // namespace

Tensor move_axis(const Located<Tensor>& x, std::int64_t from, std::int64_t to) {
  const std::size_t source = x.shape().axis(from);
  const std::size_t target = x.shape().axis(to);
  if (source == target) return x;
  Ints order = order_with_last(x.rank(), {});
  order.erase(source);
  order.insert(target, static_cast<std::int64_t>(source));
  return transpose(x, order);
}

Tensors unstack(const Located<Tensor>& x, std::int64_t axis) {
  Tensors pieces;
  for (std::int64_t i = 0; i < x.dim(axis).value(); ++i) pieces.push_back(select(x, axis, i));
  return pieces;
}

Tensor pad(const Located<Tensor>& x, const Shape& before, const Shape& after, Border border) {
  infer_types(builtin(op::pad), std::array{x.type(), TensorType{x.dtype(), {}}},
              {attr::before(before), attr::after(after)});
  // The pixels of many planes are gathered in one pass, by padding the numbers of one plane's.
  if (x.rank() > 3 && (x.dim(1) - 8).is_nonnegative() && before[0] + before[1] + after[0] + after[1] == 0) {
    const Shape plane = spatial(x.shape());
    const Tensor numbers = reshape(arange(plane.count()), with_spatial(1, 1, plane));
    return gather(flatten(x, 2), squeeze(pad(numbers, before, after, border), {0, 1}), 2);
  }
  Tensor y = x;
  for (std::int64_t axis = 0; axis < std::ssize(before); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    if (x.dim(axis) == 0) fail("pad: axis {} of {} has no element to repeat", axis, x.type());
    y = gather(y, index_within(arange(-before[axis], x.dim(axis) + after[axis]), x.dim(axis), border), axis);
  }
  return apart_from(x, y);
}

Tensor tile(const Located<Tensor>& x, const Shape& repeats) {
  Tensor y = x;
  while (y.rank() < repeats.size()) y = unsqueeze(y, {0});
  // From the last axis on, so that the later copies are long.
  for (std::int64_t axis = -1; axis >= -std::ssize(repeats); --axis) {
    const Dim& times = repeats[repeats.axis(axis)];
    if (times == 1) continue;
    const Shape shape = y.shape();
    y = broadcast_to(unsqueeze(y, {axis - 1}), with_axis(shape, axis, {times, y.dim(axis)}));
    y = reshape(y, with_axis(shape, axis, {times * y.dim(axis)}));
  }
  return apart_from(x, y);
}

Tensor repeat_interleave(const Located<Tensor>& x, const Dim& times, std::int64_t axis) {
  return apart_from(x, repeated(x, with_axis(Shape(x.rank(), 1), axis, {times})));
}

Tensor roll(const Located<Tensor>& x, const Dim& shift, std::int64_t axis) {
  const Dim size = max(x.dim(axis), 1);
  const Dim cut = -shift - -shift / size * size;
  const Tensor rolled = concat({slice(x, axis, cut), slice(x, axis, 0, cut)}, axis);
  return rolled.shape() == x.shape() ? rolled : reshape(rolled, x.shape());
}

Tensor tril(const Located<Tensor>& x, const TensorLike& diagonal) {
  return where(diagonal_numbers(x) <= diagonal, x, TensorLike(0).as(x.dtype()));
}

Tensor triu(const Located<Tensor>& x, const TensorLike& diagonal) {
  return where(diagonal_numbers(x) >= diagonal, x, TensorLike(0).as(x.dtype()));
}

Tensor diagonal(const Located<Tensor>& x, std::int64_t offset) {
  if (x.rank() < 2) fail("diagonal: expected matrices, got {}", x.type());
  const Dim row = max(-Dim(offset), 0);
  const Dim column = max(Dim(offset), 0);
  const Dim length = max(min(x.dim(-2) - row, x.dim(-1) - column), 0);
  return gather(flatten(x, -2),
                arange(length) * as_scalar(x.dim(-1) + 1) + as_scalar(row * x.dim(-1) + column), -1);
}

Tensors nonzero(const Located<Tensor>& x) { return unravel(flat_nonzero(x), x.shape()); }

}  // namespace engine
