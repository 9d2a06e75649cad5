#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "core/fail.hpp"
#include "engine/core/tensor.hpp"

namespace engine::detail {

/// Bytes, and what keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<void> owner;

  /// `part` of the bytes as a row-major tensor of little-endian elements. It is copied only if misaligned.
  Tensor tensor(std::string_view part, const TensorType& type) const;
};

/// Maps a file privately: writing to the bytes does not change it.
SharedBytes map_file(const std::filesystem::path& path);

/// For bytes that have been copied: if they are unchanged pages of a mapped file, they leave the process's
/// memory, and come back if they are read again. Any others stay.
void release_mapped_pages(std::string_view bytes);

/// The memory of a contiguous tensor.
std::string_view bytes_of(const Tensor& tensor);

/// A file that replaces `path` on commit, whole or not at all. Missing folders are created.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;  // empty while the file has no name
  int descriptor_ = -1;
};

/// Adds `bytes` to the end of an existing file, or leaves it as it was.
void append_to_file(const std::filesystem::path& path, std::string_view bytes);

/// Runs `body`; an Error leaving it names the file.
template <class Body>
decltype(auto) about_file(const std::filesystem::path& path, const Body& body) {
  return with_context(body, [&] { return path.string(); });
}

}  // namespace engine::detail
