// Indices are int32 or int64 and count from the end if negative. One out of range is an IndexError.
#pragma once

#include <cstdint>

#include "engine/core/tensor.hpp"

namespace engine {

/// Replaces `axis` of x with the axes of `indices`, as NumPy's `take`.
Tensor gather(const Tensor& x, const Tensor& indices, std::int64_t axis = 0);
/// For axis 1: `result[i][j] = x[i][indices[i][j]]`.
Tensor gather_elements(const Tensor& x, const Tensor& indices, std::int64_t axis = 0);
/// The last axis of `indices` holds coordinates into x, after `batch_axes` leading axes that both share.
Tensor gather_nd(const Tensor& x, const Tensor& indices, std::int64_t batch_axes = 0);

}  // namespace engine
