#include "platform/memory.hpp"

#include <malloc.h>

#include <vector>

#include "platform/windows/handle.hpp"

namespace engine::detail {

void* allocate_aligned(std::int64_t bytes, std::int64_t alignment, std::int64_t spare) {
  return _aligned_malloc(bytes + spare, alignment);
}

void free_aligned(void* memory) { _aligned_free(memory); }

std::int64_t second_level_cache_bytes() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes /
                                                          sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) return 0;
  for (const auto& part : parts) {
    if (part.Relationship == RelationCache && part.Cache.Level == 2) return part.Cache.Size;
  }
  return 0;
}

}  // namespace engine::detail
