// Indices are int32 or int64 and count from the end if negative. One out of range is an IndexError.
#pragma once

#include <cstdint>

#include "engine/core/tensor.hpp"

namespace engine {

/// Replaces `axis` of x with the axes of `indices`, as NumPy's `take`.
Tensor gather(const Located<Tensor>& x, const Tensor& indices, std::int64_t axis = 0);
/// For axis 1: `result[i][j] = x[i][indices[i][j]]`.
Tensor gather_elements(const Located<Tensor>& x, const Tensor& indices, std::int64_t axis = 0);
/// The last axis of `indices` holds coordinates into x, after `batch_axes` leading axes that both share.
Tensor gather_nd(const Located<Tensor>& x, const Tensor& indices, std::int64_t batch_axes = 0);

/// What becomes of an element and its update. Of several updates that replace one element, the last stays.
enum class Scatter : std::uint8_t { replace, add, multiply, maximum, minimum };

/// A copy of x with `updates` where `gather_elements`, or `gather_nd`, would read.
Tensor scatter_elements(const Located<Tensor>& x, const Tensor& indices, const Tensor& updates,
                        std::int64_t axis = 0, Scatter combine = Scatter::replace);
Tensor scatter_nd(const Located<Tensor>& x, const Tensor& indices, const Tensor& updates,
                  Scatter combine = Scatter::replace);

/// The row-major positions of the elements that are not zero. Their number is found as by `tensor_as_sizes`.
Tensor flat_nonzero(const Located<Tensor>& x);

}  // namespace engine
