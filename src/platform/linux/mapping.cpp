#include "platform/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <vector>

#include "engine/core/parallel.hpp"
#include "platform/memory.hpp"
#include "platform/posix/descriptor.hpp"

namespace engine::detail {
namespace {

/// A smaller file is not worth a temporary one.
constexpr std::size_t least_mapped_bytes = 1 << 20;
/// Nor is a smaller part worth a thread.
constexpr std::int64_t least_part_bytes = 16 << 20;

/// A file without a name that has room for `size` bytes, if there can be one.
SystemFile reserve_temporary_file(std::size_t size) {
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size) return SystemFile();
  const char* folder = secure_getenv("TMPDIR");
  if (folder == nullptr) folder = "/var/tmp";  // on a disk, which /tmp often is not
  SystemFile file(open(folder, O_RDWR | O_TMPFILE | O_EXCL | O_CLOEXEC, 0600));
  return file && fallocate(descriptor_of(file), 0, 0, static_cast<off_t>(size)) == 0 ? std::move(file)
                                                                                     : SystemFile();
}

/// Maps a copy of `size` bytes of `file`, from `offset` on, at `address`.
bool map_part(const SystemFile& file, off_t offset, std::int64_t size, char* address) {
  const SystemFile copy = reserve_temporary_file(size);
  if (!copy) return false;
  for (const off_t end = offset + size; offset < end;) {
    const ssize_t count = sendfile(descriptor_of(copy), descriptor_of(file), &offset, end - offset);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
  }
  return mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, descriptor_of(copy), 0) !=
         MAP_FAILED;
}

}  // namespace

/// A file takes one writer at a time, so each thread copies its part to a file of its own.
std::shared_ptr<void> map_copy(const SystemFile& file, std::int64_t size) {
  if (std::cmp_less(size, least_mapped_bytes)) return nullptr;
  void* memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  std::shared_ptr<void> copy(memory, [size](void* start) { munmap(start, size); });
  const int threads =
      static_cast<int>(std::clamp<std::int64_t>(size / least_part_bytes, 1, available_threads()));
  const std::int64_t part_bytes = (size / threads / huge_page_bytes + 1) * huge_page_bytes;
  std::atomic<bool> is_whole = true;
  parallel_for(threads, (size - 1) / part_bytes + 1, [&](std::int64_t part, int) {
    const std::int64_t offset = part * part_bytes;
    if (!map_part(file, offset, std::min(part_bytes, size - offset), static_cast<char*>(memory) + offset))
      is_whole = false;
  });
  return is_whole ? copy : nullptr;
}

std::shared_ptr<void> map_copy(std::string_view bytes) {
  const std::size_t size = bytes.size();
  const SystemFile copy = size >= least_mapped_bytes / 8 ? reserve_temporary_file(size) : SystemFile();
  if (!copy) return nullptr;
  // In pieces, so that the pages of a mapped source need not all be in memory at once.
  while (!bytes.empty()) {
    const ssize_t count =
        write(descriptor_of(copy), bytes.data(), std::min<std::size_t>(bytes.size(), huge_page_bytes));
    if (count <= 0) return nullptr;
    release_mapped_pages(bytes.substr(0, count));
    bytes.remove_prefix(count);
  }
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor_of(copy), 0);
  if (memory == MAP_FAILED) return nullptr;
  return {memory, [size](void* start) { munmap(start, size); }};
}

std::shared_ptr<void> map_temporary_file(std::size_t size) {
  const SystemFile file = size >= least_mapped_bytes ? reserve_temporary_file(size) : SystemFile();
  void* memory =
      file ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_of(file), 0) : MAP_FAILED;
  if (memory == MAP_FAILED) return nullptr;
  return {memory, [size](void* start) { munmap(start, size); }};
}

void release_mapped_pages(std::string_view bytes) {
  if (bytes.size() < 16 << 10) return;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  bytes.remove_prefix(std::min(-reinterpret_cast<std::uintptr_t>(bytes.data()) % page, bytes.size()));
  // Linux has a word on each page. One that is present or swapped, and not a file's, holds the only copy.
  std::vector<std::uint64_t> pages(bytes.size() / page);
  const int descriptor = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  const auto offset = static_cast<off_t>(reinterpret_cast<std::uintptr_t>(bytes.data()) / page * 8);
  const bool is_known = pread(descriptor, pages.data(), 8 * pages.size(), offset) == 8 * std::ssize(pages);
  close(descriptor);
  const auto is_only_copy = [](std::uint64_t word) { return word >> 62 != 0 && (word >> 61 & 1) == 0; };
  const auto is_mapped = [](std::uint64_t word) { return word >> 61 == 0b101; };
  if (is_known && std::ranges::any_of(pages, is_mapped) && std::ranges::none_of(pages, is_only_copy))
    madvise(const_cast<char*>(bytes.data()), pages.size() * page, MADV_DONTNEED);
}

}  // namespace engine::detail
