#include "platform/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

namespace engine::detail {

void* allocate_aligned(std::int64_t bytes, std::int64_t alignment, std::int64_t spare) {
  if (std::cmp_greater(bytes, PTRDIFF_MAX - spare)) return nullptr;  // with 32 bits, it would wrap around
  void* memory = nullptr;
#if defined(__linux__)
  if (bytes >= huge_page_bytes) {
    if (posix_memalign(&memory, huge_page_bytes, bytes + spare) != 0) return nullptr;
    madvise(memory, bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
    return memory;
  }
#endif
  return posix_memalign(&memory, alignment, bytes + spare) == 0 ? memory : nullptr;
}

void free_aligned(void* memory) { std::free(memory); }

std::int64_t second_level_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  return sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  return 0;
#endif
}

}  // namespace engine::detail
