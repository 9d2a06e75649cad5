#pragma once

#include <cstdint>

namespace engine::detail {

inline constexpr std::int64_t huge_page_bytes = 2 << 20;

/// Uninitialised memory from the C library, or null. On Linux a large block is in huge pages, which make its
/// first touch cheaper and spare the TLB afterwards. `spare` bytes follow it; they are in small pages, so
/// they cost nothing while untouched.
void* allocate_aligned(std::int64_t bytes, std::int64_t alignment, std::int64_t spare);
void free_aligned(void* memory);

/// Of one core, or 0 if the system does not say.
std::int64_t second_level_cache_bytes();

}  // namespace engine::detail
