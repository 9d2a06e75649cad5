/// @file
/// GGUF, the file format of llama.cpp, with its tensors in the bits in which they are stored.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "engine/ops/quantization.hpp"

namespace engine {

/// A number or a bool as a scalar tensor, an array of them as a vector, a text, or an array of texts.
using GgufValue = std::variant<Tensor, std::string, std::vector<std::string>>;
/// By key, such as "general.architecture".
using GgufMetadata = std::map<std::string, GgufValue>;

/// All that a GGUF file holds.
struct GgufFile {
  GgufMetadata metadata;
  /// In row-major shapes, which are the reverse of the file's. The blocks run along the last axis, and allow
  /// `Quantization::int8_products`.
  std::map<std::string, FrozenTensor> tensors;
};

/// Reads a file of version 2 or 3. Its tensors may be F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K,
/// Q5_K and Q6_K; another type is an UnsupportedError that names it.
GgufFile load_gguf(const std::filesystem::path& path);
/// Reads only the metadata.
GgufMetadata load_gguf_metadata(const std::filesystem::path& path);

/// Writes a file, whole or not at all. A tensor must be floats, or come from `quantize_for_gguf`.
void save_gguf(const GgufFile& content, const std::filesystem::path& path);
/// The values as Q8_0 or Q4_0, for 8 or 4 bits. Their last size must be a multiple of 32.
FrozenTensor quantize_for_gguf(const Tensor& values, int bits);

}  // namespace engine
