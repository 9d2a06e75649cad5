#pragma once

#include <filesystem>

/// Reads the file as its extension says, and compiles and runs it if it is a model. An engine::Error is the
/// right answer to a bad file, and gives false.
bool exercise(const std::filesystem::path& file);
