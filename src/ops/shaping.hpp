// Small compositions on sizes and axes, which operators, layers and importers share.
#pragma once

#include "engine/ops/movement.hpp"

namespace engine::detail {

Tensor as_scalar(const Dim& size, DType dtype = DType::int64);
Ints axes_from(std::size_t first, const Tensor& x);
/// x with axes of size 1 after its own, so that those line up with `reference` from `axis` on.
Tensor aligned_at(const Tensor& x, const Tensor& reference, std::int64_t axis);
/// `shape` with the one axis replaced by several.
Shape with_axis(Shape shape, std::int64_t axis, const Shape& sizes);
/// Each element as many times in a row as `times` says for each axis.
Tensor repeated(const Tensor& x, const Shape& times);
/// A negative amount crops.
Tensor pad_or_crop(Tensor x, const Shape& before, const Shape& after, const TensorLike& value = 0);
/// x cut or padded at the end of an axis.
Tensor with_length(const Tensor& x, std::int64_t axis, const Dim& length, const TensorLike& value = 0);

/// The element that an index beyond the axis stands for.
Tensor index_within(const Tensor& index, const Tensor& size, Border border);
inline Tensor index_within(const Tensor& index, const Dim& size, Border border) {
  return index_within(index, as_scalar(size, is_floating(index.dtype()) ? index.dtype() : DType::int64),
                      border);
}

/// One vector of coordinates per axis, for row-major positions.
Tensors unravel(Tensor positions, const Shape& shape);

}  // namespace engine::detail
