/// @file
/// Operators that rearrange elements. Negative axes count from the end. A view shares its input's memory.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/ops/tensor_like.hpp"

namespace engine {

/// The elements of x, in row-major order, with another shape. One size may be -1, to be inferred. The result
/// is a view if strides can express it, and otherwise a copy.
Tensor reshape(const Located<Tensor>& x, const Shape& shape);
/// Merges the axes from `first` on into one. Like `reshape`, it copies only if it must.
Tensor flatten(const Located<Tensor>& x, std::int64_t first = 0);
/// A view without these axes of size 1; no axes means every such axis.
Tensor squeeze(const Located<Tensor>& x, const Ints& axes = {});
/// A view with new axes of size 1 at these positions of the result.
Tensor unsqueeze(const Located<Tensor>& x, const Ints& axes);
/// A view whose axis i is axis `order[i]` of x; no order reverses the axes.
Tensor transpose(const Located<Tensor>& x, const Ints& order = {});
/// A view with axes `a` and `b` exchanged.
Tensor swap_axes(const Located<Tensor>& x, std::int64_t a, std::int64_t b);
/// A view with the axis `from` at position `to`, and the others in their order.
Tensor move_axis(const Located<Tensor>& x, std::int64_t from, std::int64_t to);
/// A view of Python's `x[start:stop:step]` on one axis; `{}` leaves an end open.
Tensor slice(const Located<Tensor>& x, std::int64_t axis, const std::optional<Dim>& start,
             const std::optional<Dim>& stop = {}, std::int64_t step = 1);
/// A view with one axis reversed.
inline Tensor flip(const Located<Tensor>& x, std::int64_t axis) { return slice(x, axis, {}, {}, -1); }
/// A view of Python's `x[index]` on one axis, which the result does not have.
Tensor select(const Located<Tensor>& x, std::int64_t axis, const Dim& index);
/// Views of consecutive pieces along an axis, whose sizes must add up to that of the axis.
Tensors split(const Located<Tensor>& x, std::int64_t axis, const Shape& sizes);
/// A view for each position along an axis, without that axis.
Tensors unstack(const Located<Tensor>& x, std::int64_t axis = 0);
/// A view that repeats x to fill `shape`, by NumPy's rules. Clone it before writing to it.
Tensor broadcast_to(const Located<Tensor>& x, const Shape& shape);

/// Joins tensors along an existing axis, in a new tensor of their promoted dtype. The other sizes must agree.
Tensor concat(const Tensors& parts, std::int64_t axis = 0,
              const detail::CallSite& site = detail::CallSite::here());
/// Joins tensors of one shape along a new axis, in a new tensor.
Tensor stack(const Tensors& parts, std::int64_t axis = 0,
             const detail::CallSite& site = detail::CallSite::here());
/// A copy of x with `before[i]` and `after[i]` elements of `value` added at the two ends of axis i.
Tensor pad(const Located<Tensor>& x, const Shape& before, const Shape& after, const TensorLike& value = 0);

/// What lies beyond the ends of an axis. The examples continue `a b c` to the right.
enum class Border : std::uint8_t {
  edge,       ///< `c c c`; PyTorch's "replicate".
  wrap,       ///< `a b c`; PyTorch's "circular".
  reflect,    ///< `b a b`
  symmetric,  ///< `c b a`
};
/// A copy of x with `before[i]` and `after[i]` of its own elements added at the two ends of axis i.
Tensor pad(const Located<Tensor>& x, const Shape& before, const Shape& after, Border border);

/// Copies of x side by side, as many along each axis as `repeats` says. Both are aligned at their last axes.
Tensor tile(const Located<Tensor>& x, const Shape& repeats);
/// x with each element `times` times in a row along an axis, as NumPy's `repeat`.
Tensor repeat_interleave(const Located<Tensor>& x, const Dim& times, std::int64_t axis);
/// x moved `shift` places along an axis. What leaves at one end comes back at the other.
Tensor roll(const Located<Tensor>& x, const Dim& shift, std::int64_t axis);

}  // namespace engine
