// What the readers of all formats start from.
#pragma once

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "platform/file.hpp"

namespace engine::detail {

/// Bytes, and what keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<void> owner;

  /// `part` of the bytes as a row-major tensor of little-endian elements. It is copied only if misaligned.
  Tensor tensor(std::string_view part, const TensorType& type) const;
};

/// The file's first bytes, in memory.
SharedBytes read_bytes(const InputFile& file, std::size_t at_most = SIZE_MAX);
/// All its bytes, for weights; see platform/mapping.hpp.
SharedBytes map_file(const std::filesystem::path& path);

/// Runs `body`; an Error leaving it names the file.
template <class Body>
decltype(auto) about_file(const std::filesystem::path& path, const Body& body) {
  return with_context(body, [&] { return utf8_of(path); });
}

}  // namespace engine::detail
