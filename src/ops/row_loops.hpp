// Elementwise steps of any dtype, as their operators' own loops over tiles that stay in the cache.
#pragma once

#include "core/strides.hpp"
#include "engine/graph/op.hpp"

namespace engine::detail {

/// A backend's faster loop for an operator with a last input and a result of these dtypes, or null.
using RowKernelFinder = RowKernel (*)(op::Id id, DType input, DType result);

/// The most inputs and steps together.
inline constexpr std::size_t max_row_values = 128;

/// For a request with one output, whose operators all have a `row_kernel`.
Kernel row_loops_kernel(KernelRequest& request, RowKernelFinder find = nullptr, TileCopier copier = nullptr);

}  // namespace engine::detail
