#pragma once

#include <filesystem>
#include <string_view>

namespace engine::detail {

/// The file that a model names as holding its weights, which must lie in the model's folder.
/// A symbolic link may also lead to where the model file's own link leads, as in a Hugging Face cache.
std::filesystem::path locate_external_file(const std::filesystem::path& model, std::string_view location);

}  // namespace engine::detail
