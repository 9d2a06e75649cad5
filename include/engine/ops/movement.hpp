// Operators that rearrange elements. Negative axes count from the end.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/ops/tensor_like.hpp"

namespace engine {

// These are views: they share the input's memory. Only reshape and flatten may have to copy.

/// One size may be -1, to be inferred.
Tensor reshape(const Located<Tensor>& x, const Shape& shape);
/// Merges the axes from `first` on.
Tensor flatten(const Located<Tensor>& x, std::int64_t first = 0);
/// Removes these axes of size 1; no axes means every such axis.
Tensor squeeze(const Located<Tensor>& x, const Ints& axes = {});
/// Adds axes of size 1 at these positions of the result.
Tensor unsqueeze(const Located<Tensor>& x, const Ints& axes);
/// Axis i of the result is axis `order[i]` of x; no order reverses them.
Tensor transpose(const Located<Tensor>& x, const Ints& order = {});
Tensor swap_axes(const Located<Tensor>& x, std::int64_t a, std::int64_t b);
/// Python's `x[start:stop:step]` on one axis.
Tensor slice(const Located<Tensor>& x, std::int64_t axis, const std::optional<Dim>& start,
             const std::optional<Dim>& stop = {}, std::int64_t step = 1);
inline Tensor flip(const Located<Tensor>& x, std::int64_t axis) { return slice(x, axis, {}, {}, -1); }
/// Python's `x[index]` on one axis, which the result does not have.
Tensor select(const Located<Tensor>& x, std::int64_t axis, const Dim& index);
/// Consecutive pieces of these sizes.
Tensors split(const Located<Tensor>& x, std::int64_t axis, const Shape& sizes);
Tensor broadcast_to(const Located<Tensor>& x, const Shape& shape);

// These copy.

Tensor concat(const Tensors& parts, std::int64_t axis = 0,
              const detail::CallSite& site = detail::CallSite::here());
Tensor stack(const Tensors& parts, std::int64_t axis = 0,
             const detail::CallSite& site = detail::CallSite::here());
/// Adds `before[i]` and `after[i]` copies of `value` on axis i.
Tensor pad(const Located<Tensor>& x, const Shape& before, const Shape& after, const TensorLike& value = 0);

}  // namespace engine
