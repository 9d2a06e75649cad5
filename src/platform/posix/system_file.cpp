#include "platform/system_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/xattr.h>
#elif defined(__APPLE__)
#include <copyfile.h>
#endif

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "platform/posix/descriptor.hpp"

namespace engine::detail {
namespace {

constexpr const char* descriptors_folder = "/proc/self/fd";
/// macOS refuses to move 2 GiB in one call.
constexpr std::size_t most_bytes_per_call = 1 << 30;

struct stat status_of(const SystemFile& file) {
  struct stat status {};
  if (fstat(descriptor_of(file), &status) != 0) fail_with_errno("read");
  return status;
}

/// They include the access control list, without which the mode would give the group more than it had.
void copy_extended_attributes([[maybe_unused]] const char* from, [[maybe_unused]] int to) {
#if defined(__linux__)
  const ssize_t length = listxattr(from, nullptr, 0);
  if (length <= 0) return;
  std::string names(length, '\0');
  names.resize(std::max<ssize_t>(listxattr(from, names.data(), names.size()), 0));
  std::string value(64 << 10, '\0');  // the most that Linux allows
  for (const char* name = names.c_str(); name < names.c_str() + names.size(); name += std::strlen(name) + 1) {
    const ssize_t size = getxattr(from, name, value.data(), value.size());
    if (size >= 0) fsetxattr(to, name, value.data(), size, 0);
  }
#elif defined(__APPLE__)
  if (const SystemFile source(open(from, O_RDONLY | O_CLOEXEC)); source)
    fcopyfile(descriptor_of(source), to, nullptr, COPYFILE_ACL | COPYFILE_XATTR);
#endif
}

}  // namespace

SystemFile::~SystemFile() {
  if (*this) close(descriptor_of(*this));
}

SystemFile SystemFile::for_reading(const std::filesystem::path& path) {
  SystemFile file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) fail_with_errno("open");
  if (const mode_t mode = status_of(file).st_mode; !S_ISREG(mode))
    throw FileError(S_ISDIR(mode) ? "this is a folder, not a file" : "this is not a regular file");
  return file;
}

SystemFile SystemFile::for_appending(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe that nobody reads would hang.
  SystemFile file(open(path.c_str(), O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!file && errno == ENXIO) throw FileError("this is not a regular file, and no program is reading it");
  if (!file || fcntl(descriptor_of(file), F_SETFL, O_APPEND) != 0) fail_with_errno("write");
  return file;
}

SystemFile SystemFile::create(const std::filesystem::path& path) {
  SystemFile file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file && errno != EEXIST) fail_with_errno("create");
  return file;
}

SystemFile SystemFile::create_unnamed([[maybe_unused]] const std::filesystem::path& folder) {
#if defined(__linux__)
  if (access(descriptors_folder, X_OK) == 0)
    return SystemFile(open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
#endif
  return SystemFile();
}

SystemFile::Version SystemFile::version() const {
  const struct stat status = status_of(*this);
#if defined(__APPLE__)
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return {status.st_size, static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec};
}

std::size_t SystemFile::read_some(std::span<char> bytes, std::int64_t offset) const {
  while (true) {
    const ssize_t count =
        pread(descriptor_of(*this), bytes.data(), std::min(bytes.size(), most_bytes_per_call), offset);
    if (count >= 0) return count;
    if (errno != EINTR) fail_with_errno("read");
  }
}

void SystemFile::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        ::write(descriptor_of(*this), bytes.data(), std::min(bytes.size(), most_bytes_per_call));
    if (count < 0 && errno != EINTR) fail_with_errno("write");
    if (count > 0) bytes.remove_prefix(count);
  }
}

bool SystemFile::truncate(std::int64_t size) const { return ftruncate(descriptor_of(*this), size) == 0; }

void SystemFile::sync() const {
#if defined(__APPLE__)
  if (fcntl(descriptor_of(*this), F_FULLFSYNC) == 0) return;  // its fsync stops at the drive's cache
#endif
  if (fsync(descriptor_of(*this)) != 0) fail_with_errno("write");
}

void SystemFile::copy_permissions(const std::filesystem::path& from) const {
  struct stat theirs {};
  if (stat(from.c_str(), &theirs) != 0) fail_with_errno("write");
  const struct stat own = status_of(*this);
  if ((own.st_uid != theirs.st_uid || own.st_gid != theirs.st_gid) &&
      fchown(descriptor_of(*this), theirs.st_uid, theirs.st_gid) != 0)
    throw FileError("the file has another owner or group, which a new one could not keep; remove it first");
  copy_extended_attributes(from.c_str(), descriptor_of(*this));
  fchmod(descriptor_of(*this), theirs.st_mode & 07777);
}

bool SystemFile::link(const std::filesystem::path& own, const std::filesystem::path& name) const {
  const std::string source = own.empty() ? fmt::format("{}/{}", descriptors_folder, handle_) : own.native();
  if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  if (errno != EEXIST) fail_with_errno("create");
  return false;
}

bool is_special_file(const std::filesystem::path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

bool may_write(const std::filesystem::path& path) {
  return faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0;
}

void replace_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_with_errno("write");
}

/// Not every folder can be synced.
void sync_folder(const std::filesystem::path& folder) {
  const SystemFile file(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (file && fsync(descriptor_of(file)) != 0 && errno != EINVAL) fail_with_errno("sync the folder of");
}

std::filesystem::path with_links_resolved(const std::filesystem::path& path, std::error_code& error) {
  return weakly_canonical(path, error);
}

}  // namespace engine::detail
