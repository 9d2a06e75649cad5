/// @file
/// Reading and writing by index. Indices are int32 or int64, and count from the end if negative. One out of
/// range is an IndexError.
#pragma once

#include <cstdint>

#include "engine/ops/tensor_like.hpp"

namespace engine {

/// The slices of x at `indices` along an axis, as NumPy's `take`. The axes of `indices` replace that axis.
Tensor gather(const Located<Tensor>& x, const Tensor& indices, std::int64_t axis = 0);
/// Takes one element of x for each index, along an axis. For axis 1, `result[i][j] = x[i][indices[i][j]]`.
Tensor gather_elements(const Located<Tensor>& x, const Tensor& indices, std::int64_t axis = 0);
/// Takes the elements or slices of x at the coordinates in the last axis of `indices`. The first `batch_axes`
/// axes are common to both tensors, and the coordinates start after them.
Tensor gather_nd(const Located<Tensor>& x, const Tensor& indices, std::int64_t batch_axes = 0);

/// How a scatter combines an element and its update. Of several that replace one element, the last stays.
enum class Scatter : std::uint8_t { replace, add, multiply, maximum, minimum };

/// A copy of x with `updates` where `gather_elements` would read. For axis 1,
/// `result[i][indices[i][j]] = updates[i][j]`.
Tensor scatter_elements(const Located<Tensor>& x, const Tensor& indices, const Tensor& updates,
                        std::int64_t axis = 0, Scatter combine = Scatter::replace);
/// A copy of x with `updates` at the coordinates in the last axis of `indices`, where `gather_nd` would read.
Tensor scatter_nd(const Located<Tensor>& x, const Tensor& indices, const Tensor& updates,
                  Scatter combine = Scatter::replace);

/// A vector of the row-major positions of the elements that are not zero. Its length depends on the data, so
/// a graph is run in pieces, as with `tensor_as_sizes`.
Tensor flat_nonzero(const Located<Tensor>& x);
/// The coordinates of those elements, as one int64 vector for each axis of x.
Tensors nonzero(const Located<Tensor>& x);

/// x with zeros above a diagonal of its last two axes: 0 is the main one, and positive ones lie above it.
Tensor tril(const Located<Tensor>& x, const TensorLike& diagonal = 0);
/// x with zeros below that diagonal.
Tensor triu(const Located<Tensor>& x, const TensorLike& diagonal = 0);
/// The elements on that diagonal, from [..., rows, columns] to [..., length].
Tensor diagonal(const Located<Tensor>& x, std::int64_t offset = 0);

}  // namespace engine
