#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <span>

#include "cuda/emulator/device.hpp"

namespace emulator {
namespace {

constexpr std::size_t address_space = std::size_t{32} << 30;
constexpr std::size_t red_zone = 256;
constexpr std::uint8_t poison = 0xff;
/// Hiding a block from the host, and poisoning it, take time for each page.
constexpr std::size_t max_guarded = 64 << 10;

using Blocks = std::map<const std::uint8_t*, std::size_t>;

struct Region {
  explicit Region(int access)
      : start(static_cast<std::uint8_t*>(
            mmap(nullptr, address_space, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {}

  std::uint8_t* take(std::size_t bytes) {
    require(used + bytes <= address_space, "the emulator has address space left");
    return start + std::exchange(used, used + bytes);
  }

  std::uint8_t* start;
  std::size_t used = 0;
};

struct Memory {
  Region guarded{PROT_NONE};
  Region large{PROT_READ | PROT_WRITE};
  std::int64_t live_bytes = 0;
  std::multimap<std::size_t, std::uint8_t*> spare{};
  Blocks live{};
  Blocks pinned{};
};

Memory& memory() {
  static auto* const instance = new Memory();
  return *instance;
}

std::size_t room_for(std::size_t bytes) { return std::bit_ceil(bytes + 2 * red_zone); }

bool covers(const Blocks& blocks, const void* address, std::size_t bytes) {
  const auto held = lock();
  const auto* first = static_cast<const std::uint8_t*>(address);
  auto block = blocks.upper_bound(first);
  return block-- != blocks.begin() && first + bytes <= block->first + block->second;
}

bool is_untouched(const std::uint8_t* zone) {
  return std::ranges::count(std::span(zone, red_zone), poison) == red_zone;
}

}  // namespace

void open_memory(bool is_open) {
  mprotect(memory().guarded.start, memory().guarded.used, is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

bool is_on_device(const void* address, std::size_t bytes) { return covers(memory().live, address, bytes); }
bool is_pinned(const void* address, std::size_t bytes) { return covers(memory().pinned, address, bytes); }
std::int64_t bytes_in_use() { return memory().live_bytes; }

}  // namespace emulator

using namespace emulator;

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  require(properties->allocType == cudaMemAllocationTypePinned, "a pool's type is 'pinned'");
  *pool = reinterpret_cast<cudaMemPool_t>(&memory());
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }

cudaError_t cudaMallocFromPoolAsync(void** result, std::size_t bytes, cudaMemPool_t, cudaStream_t stream) {
  const auto held = lock();
  Memory& all = memory();
  if (std::cmp_greater(all.live_bytes + bytes, machine.memory_bytes)) return cudaErrorMemoryAllocation;
  auto spare = all.spare.extract(room_for(bytes));
  std::uint8_t* room = spare
                           ? spare.mapped()
                           : (room_for(bytes) <= max_guarded ? all.guarded : all.large).take(room_for(bytes));
  ++counts.allocations;
  all.live_bytes += static_cast<std::int64_t>(bytes);
  all.live[room + red_zone] = bytes;
  *result = room + red_zone;
  enqueue(stream, [=] {
    std::memset(room, poison, red_zone + std::min(bytes, max_guarded));
    std::memset(room + red_zone + bytes, poison, red_zone);
  });
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  const auto held = lock();
  auto* block = static_cast<std::uint8_t*>(address);
  const auto entry = memory().live.extract(block);
  require(!entry.empty(), "what is freed was allocated");
  memory().live_bytes -= static_cast<std::int64_t>(entry.mapped());
  enqueue(stream, [block, bytes = entry.mapped(), belongs_to_graph = is_capturing(stream)] {
    require(is_untouched(block - red_zone) && is_untouched(block + bytes), "nothing writes out of bounds");
    std::memset(block, poison, std::min(bytes, max_guarded));
    if (!belongs_to_graph) memory().spare.emplace(room_for(bytes), block - red_zone);
  });
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** result, std::size_t bytes, unsigned) {
  const auto held = lock();
  auto* block = new std::uint8_t[bytes];
  memory().pinned[block] = bytes;
  *result = block;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  const auto held = lock();
  wait_for_device();
  memory().pinned.erase(static_cast<std::uint8_t*>(address));
  delete[] static_cast<std::uint8_t*>(address);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto held = lock();
  const bool is_upload = kind == cudaMemcpyHostToDevice;
  const bool is_download = kind == cudaMemcpyDeviceToHost;
  require((is_upload ? is_pinned : is_on_device)(from, bytes) &&
              (is_download ? is_pinned : is_on_device)(to, bytes),
          "an asynchronous copy stays within device memory and pinned memory");
  if (is_upload) counts.bytes_uploaded += static_cast<std::int64_t>(bytes);
  if (is_download) counts.bytes_downloaded += static_cast<std::int64_t>(bytes);
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  require(is_on_device(to, bytes), "memset stays within device memory");
  enqueue(stream, [=] { std::memset(to, value, bytes); });
  return cudaSuccess;
}
