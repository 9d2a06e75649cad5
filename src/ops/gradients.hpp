// What the gradient rules of several families share.
#pragma once

#include "engine/graph/op.hpp"
#include "engine/ops/indexing.hpp"

namespace engine::detail {

/// Sums x over the axes along which `shape` broadcasts to it.
Tensor sum_to(const Tensor& x, const Shape& shape);

/// How many elements a reduction of x along `axes` combines, as a scalar of float32 or wider.
Tensor count_along(const Tensor& x, const Ints& axes);

/// Zeros that take no memory.
Tensor broadcast_zeros(const TensorType& type);

/// x combined with the slices, where a `gather` along `axis` would read them. The indices must be in range.
Tensor scatter_along(const Tensor& x, const Tensor& indices, const Tensor& slices, std::size_t axis,
                     Scatter combine);

/// The gradients of a `conv` with these attributes, for an input or a weight of this shape.
Tensor conv_input_gradient(const Tensor& dy, const Tensor& weight, const Shape& input,
                           const Attributes& attributes);
Tensor conv_weight_gradient(const Tensor& x, const Tensor& dy, const Shape& weight,
                            const Attributes& attributes);

struct SlicedRange {
  std::size_t axis;
  std::int64_t start;
  std::int64_t length;
};

/// What a `slice` with these attributes takes of `shape`, if that is one known run of positions.
std::optional<SlicedRange> sliced_range(const Shape& shape, const Attributes& attributes);

}  // namespace engine::detail
