// What enginectl needs of the system. It changes the whole process, so it is no part of the library.
#pragma once

#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace engine::program {

/// Makes the standard streams carry UTF-8 unchanged, and returns the command line in UTF-8.
std::vector<std::string> start(int argc, char** argv);

/// Empty if the system does not say.
std::filesystem::path own_path();
/// Goes on as another program, with the same process and streams.
[[noreturn]] void become(const std::filesystem::path& path, const std::vector<std::string>& arguments);

/// The signals that ask a program to stop, such as Ctrl-C's.
std::vector<int> stop_signals();

bool is_terminal(std::FILE* stream);
/// Of standard error, or 0 if that is not known.
int terminal_columns();

std::int64_t peak_resident_bytes();

/// The same for all names of a regular file. Nothing if it is anything else, or missing.
std::optional<std::string> file_identity(const std::filesystem::path& path);
/// A name of what standard output writes to, or an empty one.
std::filesystem::path standard_output_path();

/// Whether the system's usual file systems take "A" and "a" for one name.
bool names_ignore_case();
/// In lower case. No file can have one of these names, whatever its extension.
std::vector<std::string> reserved_names();

}  // namespace engine::program
