#include <fcntl.h>
#include <fmt/core.h>
#include <sys/xattr.h>

#include <atomic>
#include <cstring>

#include "platform/file.hpp"

namespace engine::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* descriptors_folder = "/proc/self/fd";

bool write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

/// Tries hidden names in the folder of `path`, until `create` finds one free.
template <class Create>
fs::path create_beside(const fs::path& path, const Create& create) {
  static std::atomic<std::uint64_t> serial{0};
  while (true) {
    fs::path name = path.parent_path() / fmt::format(".engine-{}-{}", getpid(), serial++);
    if (create(name.c_str())) return name;
    if (errno != EEXIST) fail_with_errno("create");
  }
}

/// A new name lasts through a power cut only once its folder is synced. Not every folder can be.
void sync_folder(const fs::path& folder) {
  const Descriptor open_folder(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (open_folder && fsync(open_folder.get()) != 0 && errno != EINVAL) fail_with_errno("sync the folder of");
}

void create_folder(const fs::path& folder) {
  std::error_code error;
  if (is_directory(folder, error)) return;
  create_folder(folder.parent_path());
  create_directory(folder, error);
  if (error) fail_with_errno("create the folder of", error.value());
  sync_folder(folder.parent_path());
}

/// Where the symbolic links lead, whether or not a file is there.
fs::path final_target(fs::path target) {
  constexpr int max_links = 40;  // as in Linux
  std::error_code error;
  for (int links = 0; is_symlink(target, error); ++links) {
    if (links == max_links) fail_with_errno("create", ELOOP);
    target = target.parent_path() / read_symlink(target, error);
  }
  return target;
}

Descriptor open_for_appending(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe that nobody reads would hang.
  Descriptor file(open(path.c_str(), O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!file && errno == ENXIO) throw FileError("this is not a regular file, and no program is reading it");
  if (!file || fcntl(file.get(), F_SETFL, O_APPEND) != 0) fail_with_errno("write");
  return file;
}

/// They include the access control list, without which the mode would give the group more than it had.
void copy_extended_attributes(const fs::path& from, const Descriptor& to) {
  const ssize_t length = listxattr(from.c_str(), nullptr, 0);
  if (length <= 0) return;
  std::string names(length, '\0');
  names.resize(std::max<ssize_t>(listxattr(from.c_str(), names.data(), names.size()), 0));
  std::string value(64 << 10, '\0');  // the most that Linux allows
  for (const char* name = names.c_str(); name < names.c_str() + names.size(); name += std::strlen(name) + 1) {
    const ssize_t size = getxattr(from.c_str(), name, value.data(), value.size());
    if (size >= 0) fsetxattr(to.get(), name, value.data(), size, 0);
  }
}

void copy_permissions(const fs::path& from, const struct stat& status, const Descriptor& to) {
  struct stat own {};
  fstat(to.get(), &own);
  if ((own.st_uid != status.st_uid || own.st_gid != status.st_gid) &&
      fchown(to.get(), status.st_uid, status.st_gid) != 0)
    throw FileError("the file has another owner or group, which a new one could not keep; remove it first");
  copy_extended_attributes(from, to);
  fchmod(to.get(), status.st_mode & ALLPERMS);
}

}  // namespace

// It delegates so that the destructor runs if it throws.
AtomicFile::AtomicFile(const fs::path& path) : AtomicFile() {
  announce(path, FileAccess::write);
  std::error_code error;
  const fs::path given = absolute(path, error);
  if (error) fail_with_errno("create", error.value());
  create_folder(given.parent_path());
  struct stat replaced {};
  const bool exists = stat(path.c_str(), &replaced) == 0;
  if (exists && !S_ISREG(replaced.st_mode)) {
    descriptor_ = open_for_appending(path);
    return;
  }
  // A rename would not ask, and neither does the system ask of root.
  if (exists && (replaced.st_mode & 0222) == 0) throw FileError("the file is read-only");
  if (exists && faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail_with_errno("write");
  path_ = final_target(given);
  create();
  if (exists) copy_permissions(path_, replaced, descriptor_);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::create() {
  // A file without a name leaves nothing behind if the process is killed. Not every file system has them.
  if (access(descriptors_folder, X_OK) == 0)
    descriptor_ = Descriptor(open(path_.parent_path().c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
  if (descriptor_) return;
  temporary_ = create_beside(path_, [&](const char* name) {
    descriptor_ = Descriptor(open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    return static_cast<bool>(descriptor_);
  });
}

void AtomicFile::write(std::string_view bytes) {
  if (!write_all(descriptor_, bytes)) fail_with_errno("write");
}

fs::path AtomicFile::link_beside() {
  if (fsync(descriptor_.get()) != 0) fail_with_errno("write");
  const std::string source =
      temporary_.empty() ? fmt::format("{}/{}", descriptors_folder, descriptor_.get()) : temporary_.string();
  return create_beside(path_, [&](const char* name) {
    return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
  });
}

void AtomicFile::commit() {
  if (path_.empty()) return;
  if (temporary_.empty()) {
    temporary_ = link_beside();
  } else if (fsync(descriptor_.get()) != 0) {
    fail_with_errno("write");
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_with_errno("write");
  temporary_.clear();
  sync_folder(path_.parent_path());
}

void append_to_file(const fs::path& path, std::string_view bytes) {
  const Descriptor file = open_for_appending(path);
  const off_t size = lseek(file.get(), 0, SEEK_END);
  if (write_all(file, bytes)) return;
  const int cause = errno;
  fail_with_errno(ftruncate(file.get(), size) == 0 ? "write" : "write or restore", cause);
}

}  // namespace engine::detail
