#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "engine/core/file_access.hpp"
#include "platform/descriptor.hpp"

namespace engine::detail {

/// A regular file that is not empty. What is read from it is a copy, which later changes to it do not reach.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  std::size_t size() const { return static_cast<std::size_t>(status_.st_size); }
  /// Fills `bytes` from this offset on.
  void read(std::span<char> bytes, std::int64_t offset = 0) const;
  /// All its bytes, mapped from a temporary file without a name, so that `release_mapped_pages` can drop
  /// those that have been prepacked. Null if the file is small, or there is no room.
  std::shared_ptr<void> map_copy() const;

 private:
  void require_not_written_to() const;

  Descriptor descriptor_;
  struct stat status_ {};
};

/// A copy that is mapped as `InputFile::map_copy` maps one. Null if it is small, or there is no room.
std::shared_ptr<void> map_copy(std::string_view bytes);

/// Memory to write to, from a temporary file without a name. What `release_mapped_pages` drops of it stays in
/// that file. Null if it is small, or there is no room.
std::shared_ptr<void> map_temporary_file(std::size_t size);

/// For bytes that have been copied: if they are unchanged pages of a mapped file, they leave the process's
/// memory, and come back if they are read again. Any others stay.
void release_mapped_pages(std::string_view bytes);

/// A file that replaces `path` on commit, whole or not at all, and keeps its owner and permissions. Missing
/// folders are created and symbolic links followed. A pipe or a device is written to directly.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  /// Gives what has been written a further, unused name beside the target. The caller removes that.
  std::filesystem::path link_beside();
  void commit();

 private:
  AtomicFile() = default;
  void create();

  std::filesystem::path path_;       // empty for a pipe or a device
  std::filesystem::path temporary_;  // empty while the file has no name
  Descriptor descriptor_;
};

/// Adds `bytes` to the end of an existing file, or leaves it as it was.
void append_to_file(const std::filesystem::path& path, std::string_view bytes);

/// Tells the host's file observer.
void announce(const std::filesystem::path& path, FileAccess access);

}  // namespace engine::detail
