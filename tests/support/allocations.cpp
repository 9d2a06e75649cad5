// Counts below operator new, since Eigen and the tensor allocator call the C functions directly.
#include "allocations.hpp"

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <engine/core/host.hpp>
#include <new>
#include <utility>

namespace {
std::atomic<std::size_t> allocations{0};
thread_local std::int64_t until_refusal = -1;
}  // namespace

std::size_t allocation_count() { return allocations; }

void refuse_allocation_after(std::size_t successes) { until_refusal = static_cast<std::int64_t>(successes); }
bool is_allocation_refused() { return until_refusal >= 0 && until_refusal-- == 0; }
bool was_allocation_refused() { return std::exchange(until_refusal, -1) < 0; }

#if HAS_ASAN || HAS_TSAN
// A sanitizer has its own allocator, which calls this.
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, std::size_t /*bytes*/) {
  ++allocations;
}

extern "C" std::size_t __sanitizer_get_current_allocated_bytes();
std::size_t bytes_in_use() { return __sanitizer_get_current_allocated_bytes(); }
#elif defined(__GLIBC__)
#include <malloc.h>

std::size_t bytes_in_use() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

extern "C" {
void* __libc_malloc(std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);

void* malloc(std::size_t bytes) noexcept {
  ++allocations;
  if (!is_allocation_refused()) return __libc_malloc(bytes);
  errno = ENOMEM;
  return nullptr;
}

int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  ++allocations;
  *memory = is_allocation_refused() ? nullptr : __libc_memalign(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}
}
#else
// No other C library lets a program wrap malloc. A tensor is still seen, by its handle.
namespace {
std::atomic<std::size_t> bytes_from_new{0};
}

std::size_t bytes_in_use() { return bytes_from_new + static_cast<std::size_t>(engine::memory_in_use()); }

void* operator new(std::size_t bytes) {
  ++allocations;
  auto* block = static_cast<std::max_align_t*>(
      is_allocation_refused() ? nullptr : std::malloc(sizeof(std::max_align_t) + bytes));
  if (block == nullptr) throw std::bad_alloc();
  bytes_from_new += *reinterpret_cast<std::size_t*>(block) = bytes;
  return block + 1;
}
void operator delete(void* memory) noexcept {
  if (memory == nullptr) return;
  std::max_align_t* block = static_cast<std::max_align_t*>(memory) - 1;
  bytes_from_new -= *reinterpret_cast<std::size_t*>(block);
  std::free(block);
}
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }
#endif

#if HAS_ASAN
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return is_allocation_refused() ? nullptr : malloc(bytes);
}
void* operator new(std::size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { free(memory); }
#endif
