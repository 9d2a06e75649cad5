#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "engine/core/file_access.hpp"
#include "platform/system_file.hpp"

namespace engine::detail {

/// A regular file that is not empty. What is read from it is a copy, which later changes to it do not reach.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  std::size_t size() const { return static_cast<std::size_t>(version_.size); }
  /// Fills `bytes` from this offset on.
  void read(std::span<char> bytes, std::int64_t offset = 0) const;
  /// All its bytes, or null; see mapping.hpp.
  std::shared_ptr<void> map_copy() const;

 private:
  SystemFile file_;
  SystemFile::Version version_;
};

/// A file that replaces `path` on commit, whole or not at all, and keeps its owner and permissions. Missing
/// folders are created and symbolic links followed. A pipe or a device is written to directly.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes) { file_.write(bytes); }
  /// Gives what has been written a further, unused name beside the target. The caller removes that.
  std::filesystem::path link_beside();
  void commit();

 private:
  AtomicFile() = default;

  std::filesystem::path path_;       // empty for a pipe or a device
  std::filesystem::path temporary_;  // empty while the file has no name
  SystemFile file_;
};

/// Adds `bytes` to the end of an existing file, or leaves it as it was.
void append_to_file(const std::filesystem::path& path, std::string_view bytes);

/// Tells the host's file observer.
void announce(const std::filesystem::path& path, FileAccess access);

}  // namespace engine::detail
