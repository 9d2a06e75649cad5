// Memory that is backed by a temporary file without a name, so that weights can leave the process's memory
// once they are prepacked. Only Linux has it. A function gives null on another system, for few bytes, or if
// there is no room.
#pragma once

#include <memory>
#include <string_view>

#include "platform/system_file.hpp"

namespace engine::detail {

/// A copy of the first `size` bytes of a file.
std::shared_ptr<void> map_copy(const SystemFile& file, std::int64_t size);
std::shared_ptr<void> map_copy(std::string_view bytes);

/// Memory to write to. What `release_mapped_pages` drops of it stays in the file.
std::shared_ptr<void> map_temporary_file(std::size_t size);

/// For bytes that have been copied: if they are unchanged pages of a mapped file, they leave the process's
/// memory, and come back if they are read again. Any others stay.
void release_mapped_pages(std::string_view bytes);

}  // namespace engine::detail
