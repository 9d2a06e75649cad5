#include "platform/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

namespace engine::detail {

void* allocate_aligned(std::int64_t bytes, std::int64_t alignment, std::int64_t spare) {
  const bool is_huge = bytes >= huge_page_bytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_huge ? huge_page_bytes : alignment, bytes + spare) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (is_huge) madvise(memory, bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
#endif
  return memory;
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
