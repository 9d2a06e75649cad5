#include "platform/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>

#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <vector>

#include "core/integers.hpp"
#include "core/tensor_detail.hpp"
#include "engine/core/parallel.hpp"

static_assert(std::endian::native == std::endian::little, "tensors are mapped from little-endian files");

namespace engine::detail {
namespace {

/// A smaller file is not worth a temporary one.
constexpr std::size_t least_mapped_bytes = 1 << 20;
/// Nor is a smaller part worth a thread.
constexpr std::int64_t least_part_bytes = 16 << 20;

/// A file without a name that has room for `size` bytes, if there can be one.
Descriptor reserve_temporary_file(std::size_t size) {
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size) return Descriptor();
  const char* folder = secure_getenv("TMPDIR");
  if (folder == nullptr) folder = "/var/tmp";  // on a disk, which /tmp often is not
  Descriptor file(open(folder, O_RDWR | O_TMPFILE | O_EXCL | O_CLOEXEC, 0600));
  return file && fallocate(file.get(), 0, 0, static_cast<off_t>(size)) == 0 ? std::move(file) : Descriptor();
}

/// Maps a copy of `size` bytes of `file`, from `offset` on, at `address`.
bool map_copy(const Descriptor& file, off_t offset, std::int64_t size, char* address) {
  const Descriptor copy = reserve_temporary_file(size);
  if (!copy) return false;
  for (const off_t end = offset + size; offset < end;) {
    const ssize_t count = sendfile(copy.get(), file.get(), &offset, end - offset);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
  }
  return mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, copy.get(), 0) != MAP_FAILED;
}

/// A file takes one writer at a time, so each thread copies its part to a file of its own.
std::optional<SharedBytes> map_copy(const Descriptor& file, std::int64_t size) {
  void* memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return std::nullopt;
  auto* first = static_cast<char*>(memory);
  const SharedBytes copy{{first, first + size}, {memory, [size](void* start) { munmap(start, size); }}};
  const int threads =
      static_cast<int>(std::clamp<std::int64_t>(size / least_part_bytes, 1, available_threads()));
  const std::int64_t part_bytes = round_up(ceil_div(size, threads), 2 << 20);
  std::atomic<bool> is_whole = true;
  parallel_for(threads, ceil_div(size, part_bytes), [&](std::int64_t part, int) {
    const std::int64_t offset = part * part_bytes;
    if (!map_copy(file, offset, std::min(part_bytes, size - offset), first + offset)) is_whole = false;
  });
  return is_whole ? std::optional(copy) : std::nullopt;
}

[[noreturn]] void fail_as_changed() { fail<FileError>("the file changed while it was being read"); }

}  // namespace

Tensor SharedBytes::tensor(std::string_view part, const TensorType& type) const {
  if (std::cmp_not_equal(part.size(), byte_size(type))) {
    fail<FileError>("{} needs {} bytes, but the file has {}", type, byte_size(type), part.size());
  }
  const bool aligned = reinterpret_cast<std::uintptr_t>(part.data()) % size_of(type.dtype) == 0;
  if (aligned && type.dtype != DType::boolean) {
    return Tensor::wrap(const_cast<char*>(part.data()), type.dtype, type.shape, {}, owner);
  }
  Tensor copy = Tensor::empty(type.shape, type.dtype);
  if (type.dtype == DType::boolean) {  // any nonzero byte is true, but a bool must be 0 or 1
    std::ranges::transform(part, static_cast<bool*>(copy.data()), [](char byte) { return byte != 0; });
  } else {
    std::memcpy(copy.data(), part.data(), part.size());
  }
  release_mapped_pages(part);
  return copy;
}

InputFile::InputFile(const std::filesystem::path& path) {
  announce(path, FileAccess::read);
  descriptor_ = Descriptor(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));  // a pipe must not hang
  if (!descriptor_) fail_with_errno("open");
  if (fstat(descriptor_.get(), &status_) != 0) fail_with_errno("read");
  if (!S_ISREG(status_.st_mode))
    fail<FileError>("this is {}", S_ISDIR(status_.st_mode) ? "a folder, not a file" : "not a regular file");
  if (size() == 0) fail<FileError>("the file is empty");
}

SharedBytes InputFile::read(std::size_t at_most) const {
  const auto wanted = static_cast<off_t>(std::min(at_most, size()));
  const std::shared_ptr<void> memory = allocate(wanted);
  auto* first = static_cast<char*>(memory.get());
  for (off_t filled = 0; filled < wanted;) {
    const ssize_t count = pread(descriptor_.get(), first + filled, wanted - filled, filled);
    if (count == 0) fail_as_changed();
    if (count < 0 && errno != EINTR) fail_with_errno("read");
    filled += std::max<ssize_t>(count, 0);
  }
  require_not_written_to();
  return {{first, first + wanted}, memory};
}

SharedBytes InputFile::snapshot() const {
  const std::optional<SharedBytes> copy =
      size() < least_mapped_bytes ? std::nullopt : map_copy(descriptor_, status_.st_size);
  if (!copy) return read();
  require_not_written_to();
  return *copy;
}

void InputFile::require_not_written_to() const {
  struct stat now {};
  if (fstat(descriptor_.get(), &now) != 0) fail_with_errno("read");
  if (now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec)
    fail_as_changed();
}

void release_mapped_pages(std::string_view bytes) {
  if (bytes.size() < 64 << 10) return;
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

std::string_view bytes_of(const Tensor& tensor) {
  if (!tensor.device().is_cpu()) fail("the elements are on {}, not on the CPU", tensor.device());
  return {static_cast<const char*>(tensor.data()), static_cast<std::size_t>(byte_size(tensor.type()))};
}

}  // namespace engine::detail
