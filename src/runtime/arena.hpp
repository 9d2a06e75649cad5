#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>
#include "core/tensor_detail.hpp"

namespace engine::detail {

/// A block of memory that is needed from one instruction to another, both included.
struct Lifetime {
  std::int64_t bytes = 0;
  std::size_t first = 0;
  std::size_t last = 0;
};

struct ArenaLayout {
  std::vector<std::int64_t> offsets;
  std::int64_t bytes = 0;
};

/// Offsets at which blocks that are alive together never overlap. Takes O(n log n).
ArenaLayout lay_out_arena(const std::vector<Lifetime>& lifetimes, std::int64_t alignment = memory_alignment);

}  // namespace engine::detail
