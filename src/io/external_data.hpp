#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "engine/core/tensor.hpp"

namespace engine::detail {

/// The file that a model names as holding its weights, which must lie in the model's folder.
/// A symbolic link may also lead to where the model file's own link leads, as in a Hugging Face cache.
std::filesystem::path locate_external_file(const std::filesystem::path& model, std::string_view location);

/// Saves the bytes of `data`, one after the other, as `<path>.data`, and as `path` what `encode_model` gives
/// for the name of that file. At every moment `path` is the old model or the new one, with its own data.
void save_with_external_data(const std::filesystem::path& path, const Tensors& data,
                             const std::function<std::string(const std::string& location)>& encode_model);

}  // namespace engine::detail
