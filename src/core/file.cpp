#include "core/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <cstring>

#include <vector>
#include "core/tensor_access.hpp"

static_assert(std::endian::native == std::endian::little, "tensors are mapped from little-endian files");

namespace engine::detail {
namespace {

[[noreturn]] void fail_with_errno(std::string_view action, int code = errno) {
  fail<FileError>("cannot {} the file: {}", action, std::generic_category().message(code));
}

struct OpenFile {
  OpenFile(const std::filesystem::path& path, int flags) : descriptor(open(path.c_str(), flags | O_CLOEXEC)) {
    if (descriptor < 0) fail_with_errno("open");
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor); }

  int descriptor;
};

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

constexpr const char* descriptors_folder = "/proc/self/fd";

/// Tries hidden names in the folder of `path`, until `create` finds one free.
template <class Create>
std::filesystem::path create_beside(const std::filesystem::path& path, const Create& create) {
  static std::atomic<std::uint64_t> serial{0};
  while (true) {
    std::filesystem::path name = path.parent_path() / fmt::format(".engine-{}-{}.tmp", getpid(), serial++);
    if (create(name.c_str()) >= 0) return name;
    if (errno != EEXIST) fail_with_errno("create");
  }
}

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

SharedBytes map_file(const std::filesystem::path& path) {
  const OpenFile file(path, O_RDONLY | O_NONBLOCK);  // opening a pipe must not hang
  struct stat status {};
  if (fstat(file.descriptor, &status) != 0) fail_with_errno("read");
  if (!S_ISREG(status.st_mode))
    fail<FileError>("this is {}", S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) fail<FileError>("the file is empty");
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.descriptor, 0);
  if (memory == MAP_FAILED) fail_with_errno("map");
  return {{static_cast<const char*>(memory), size}, {memory, [size](void* start) { munmap(start, size); }}};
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

AtomicFile::AtomicFile(const std::filesystem::path& path) {
  std::error_code error;
  path_ = std::filesystem::absolute(path, error);
  if (!error) std::filesystem::create_directories(path_.parent_path(), error);
  if (error) fail_with_errno("create the folder of", error.value());
  // A file without a name leaves nothing behind if the process is killed. Not every file system has them.
  if (access(descriptors_folder, X_OK) == 0)
    descriptor_ = open(path_.parent_path().c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    temporary_ = create_beside(path_, [&](const char* name) {
      return descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    });
  }
  if (struct stat replaced{}; stat(path_.c_str(), &replaced) == 0)
    fchmod(descriptor_, replaced.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (!write_all(descriptor_, bytes)) fail_with_errno("write");
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0) fail_with_errno("write");
  if (temporary_.empty()) {
    const std::string nameless = fmt::format("{}/{}", descriptors_folder, descriptor_);
    temporary_ = create_beside(path_, [&](const char* name) {
      return linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW);
    });
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_with_errno("write");
  temporary_.clear();
}

void append_to_file(const std::filesystem::path& path, std::string_view bytes) {
  const OpenFile file(path, O_WRONLY | O_APPEND);
  const off_t size = lseek(file.descriptor, 0, SEEK_END);
  if (write_all(file.descriptor, bytes)) return;
  const int cause = errno;
  fail_with_errno(ftruncate(file.descriptor, size) == 0 ? "write" : "write or restore", cause);
}

}  // namespace engine::detail
