// The calls on files that the standard library lacks, or leaves out on some system. posix/ and windows/ each
// have them all. They throw FileError.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "engine/core/error.hpp"

namespace engine::detail {

/// In the C library's words where it has any, so that a message is the same on every system.
[[noreturn]] inline void fail_on_file(const std::string& action, std::error_code cause) {
  throw FileError("cannot " + action + " the file: " + cause.default_error_condition().message());
}

/// Owns a descriptor or a handle, which no child process inherits. It is false if it has none.
class SystemFile {
 public:
  /// What changes when the file is written to.
  struct Version {
    std::int64_t size = 0;
    std::uint64_t time = 0;
    bool operator==(const Version&) const = default;
  };

  explicit SystemFile(std::intptr_t handle = -1) : handle_(handle) {}
  SystemFile(SystemFile&& other) noexcept : handle_(std::exchange(other.handle_, -1)) {}
  SystemFile& operator=(SystemFile&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~SystemFile();

  /// Refuses anything but a regular file, and never waits for a pipe.
  static SystemFile for_reading(const std::filesystem::path& path);
  /// An existing file, pipe or device.
  static SystemFile for_appending(const std::filesystem::path& path);
  /// False if the name is taken.
  static SystemFile create(const std::filesystem::path& path);
  /// One that leaves nothing behind if the process is killed. False if the folder cannot have one.
  static SystemFile create_unnamed(const std::filesystem::path& folder);

  explicit operator bool() const { return handle_ != -1; }
  std::intptr_t handle() const { return handle_; }

  Version version() const;
  /// Returns how many bytes it has read, which is 0 only at the end.
  std::size_t read_some(std::span<char> bytes, std::int64_t offset) const;
  void write(std::string_view bytes) const;
  /// False if it could not.
  bool truncate(std::int64_t size) const;
  /// Makes what has been written last through a power cut.
  void sync() const;
  /// Gives it the owner, the mode and the access control list of that file.
  void copy_permissions(const std::filesystem::path& from) const;
  /// Gives it a further name; `own` is the one it has, if any. False if the name is taken.
  bool link(const std::filesystem::path& own, const std::filesystem::path& name) const;

 private:
  std::intptr_t handle_;
};

/// Whether it exists and is no regular file: a folder, a pipe or a device.
bool is_special_file(const std::filesystem::path& path);
/// Whether this user may write to the file, or make files in the folder.
bool may_write(const std::filesystem::path& path);
/// Renames at one stroke, whether or not `to` exists.
void replace_file(const std::filesystem::path& from, const std::filesystem::path& to);
/// Makes the new names in a folder last through a power cut.
void sync_folder(const std::filesystem::path& folder);
/// `weakly_canonical`, which with GCC's library follows no link on Windows.
std::filesystem::path with_links_resolved(const std::filesystem::path& path, std::error_code& error);

}  // namespace engine::detail
