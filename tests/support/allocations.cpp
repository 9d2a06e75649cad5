// Counts below operator new, since Eigen and the tensor allocator call the C functions directly.
#include <malloc.h>
#include <atomic>
#include <cerrno>
#include <cstddef>

namespace {
std::atomic<std::size_t> allocations{0};
}  // namespace

std::size_t allocation_count() { return allocations; }

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
// A sanitizer has its own allocator, which calls this.
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, std::size_t /*bytes*/) {
  ++allocations;
}

extern "C" std::size_t __sanitizer_get_current_allocated_bytes();
std::size_t bytes_in_use() { return __sanitizer_get_current_allocated_bytes(); }
#else
std::size_t bytes_in_use() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

extern "C" {
void* __libc_malloc(std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);

void* malloc(std::size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}

int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  ++allocations;
  *memory = __libc_memalign(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}
}
#endif
