#include <array>
#include <atomic>
#include <bit>

#include "core/device_driver.hpp"
#include "core/fail.hpp"
#include "core/integers.hpp"
#include "core/tensor_detail.hpp"
#include "engine/core/host.hpp"
#include "platform/memory.hpp"

namespace engine {
namespace detail {
namespace {

constexpr std::int64_t no_limit = INT64_MAX;

std::atomic<std::pmr::memory_resource*> host_allocator{nullptr};
std::atomic<std::int64_t> limit{no_limit};
std::atomic<std::int64_t> in_use{0};

void* from_system(std::int64_t bytes) {
  // In sizes that are an eighth apart, a tensor that keeps growing finds the block that it last freed. The C
  // library would map new pages for each.
  constexpr std::int64_t least_mapped = 128 << 10;
  const auto grain = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8);
  const bool is_rounded = bytes >= least_mapped && bytes < 16 * huge_page_bytes;
  return allocate_aligned(bytes, memory_alignment, is_rounded ? round_up(bytes, grain) - bytes : 0);
}

void* from_host(std::pmr::memory_resource& allocator, std::int64_t bytes) {
  try {
    return allocator.allocate(bytes, memory_alignment);
  } catch (const std::exception&) {
    return nullptr;
  }
}

void reserve(std::int64_t bytes, std::int64_t most) {
  std::int64_t before = in_use.load(std::memory_order_relaxed);
  do {
    if (bytes > most - before)
      fail<MemoryError>("out of memory: {} bytes are needed, {} are in use, and the limit is {}", bytes,
                        before, most);
  } while (!in_use.compare_exchange_weak(before, before + bytes, std::memory_order_relaxed));
}

}  // namespace

std::shared_ptr<void> allocate(std::int64_t bytes, Device device) {
  bytes = std::max<std::int64_t>(bytes, 1);
  if (!device.is_cpu()) return device.driver()->allocate(bytes);
  std::pmr::memory_resource* allocator = host_allocator.load(std::memory_order_acquire);
  const std::int64_t most = limit.load(std::memory_order_relaxed);
  // Asking for alignment, and for the count's block, would take longer than an operator on so few bytes.
  if (constexpr std::size_t few = 256;
      bytes <= std::int64_t{few} && allocator == nullptr && most == no_limit) {
    auto block = std::make_shared_for_overwrite<std::array<std::byte, few + memory_alignment>>();
    std::byte* first = block->data() + -reinterpret_cast<std::uintptr_t>(block->data()) % memory_alignment;
    return {std::move(block), first};
  }
  reserve(bytes, most);
  void* memory = allocator != nullptr ? from_host(*allocator, bytes) : from_system(bytes);
  if (memory == nullptr) {
    in_use -= bytes;
    fail<MemoryError>("out of memory: cannot allocate {} bytes", bytes);
  }
  return {memory, [allocator, bytes](void* block) {
            allocator != nullptr ? allocator->deallocate(block, bytes, memory_alignment)
                                 : free_aligned(block);
            in_use -= bytes;
          }};
}

}  // namespace detail

void set_allocator(std::pmr::memory_resource* allocator) { detail::host_allocator = allocator; }

void set_memory_limit(std::optional<std::int64_t> bytes) {
  if (bytes.value_or(0) < 0) detail::fail("a memory limit cannot be negative, got {}", *bytes);
  detail::limit = bytes.value_or(detail::no_limit);
}

std::int64_t memory_in_use() { return detail::in_use; }

}  // namespace engine
