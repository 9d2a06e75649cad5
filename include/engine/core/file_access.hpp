/// @file
/// For a host that keeps track of files, or saves its own beside the library's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace engine {

/// What the library is about to do with a file, as `set_file_observer` reports it.
enum class FileAccess : std::uint8_t { read, write };

/// Has `observer` called before the library reads or writes any file, including one that another file names,
/// such as a model's external data. It may throw to forbid the access. Any thread may call it.
void set_file_observer(std::function<void(const std::filesystem::path&, FileAccess)> observer);

/// Reads a text file, without a UTF-8 byte-order mark at its start.
std::string load_text(const std::filesystem::path& path);

/// Writes `text` to a file, whole or not at all, as every save does.
void save_text(std::string_view text, const std::filesystem::path& path);

/// Throws the FileError that a save would if `path` exists and may not be replaced. It changes nothing.
void require_replaceable(const std::filesystem::path& path);

/// The path that this UTF-8 text spells. On Windows, `std::filesystem` would read it in the locale's code
/// page.
std::filesystem::path path_from_utf8(std::string_view text);
/// The inverse of `path_from_utf8`.
std::string utf8_of(const std::filesystem::path& path);

}  // namespace engine
