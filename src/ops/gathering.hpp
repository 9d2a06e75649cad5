// The kernels that move slices of a tensor by index.
#pragma once

#include <span>

#include "core/fail.hpp"
#include "engine/graph/kernel.hpp"

namespace engine::detail {

/// Moves slices of `bytes` between a table, where they lie at the offsets times `unit`, and a list.
using SliceMover = void (*)(std::byte* table, std::span<const std::int64_t> offsets, std::int64_t unit,
                            std::byte* list, std::int64_t bytes);
SliceMover slice_writer(std::int64_t bytes);
SliceMover slice_adder(DType dtype);

/// The position in [0, size) that an index stands for.
inline std::int64_t checked_index(std::int64_t index, std::int64_t size) {
  const std::int64_t position = index < 0 ? index + size : index;
  if (static_cast<std::uint64_t>(position) >= static_cast<std::uint64_t>(size))
    fail<IndexError>("the index {} is out of range [{}, {})", std::int64_t{index}, -size, std::int64_t{size});
  return position;
}

// With the attribute "shape", each is its adjoint instead: it adds its input to an output of that shape.
Kernel gather_kernel(KernelRequest& request);
Kernel gather_elements_kernel(KernelRequest& request);
Kernel gather_nd_kernel(KernelRequest& request);

}  // namespace engine::detail
