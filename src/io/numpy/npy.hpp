// NumPy's array format. It sits in core because tensordump, an operator, writes it.
#pragma once

#include <filesystem>
#include <string>

#include "io/bytes.hpp"

namespace engine::detail {

struct NpyParts {
  std::string header;
  Tensor payload;  // contiguous
};

/// NumPy has no bfloat16, so that is stored as float32.
NpyParts encode_npy(const Tensor& tensor);
bool is_npy(std::string_view bytes);
/// Reads versions 1 to 3, in either byte order and either memory order.
Tensor decode_npy(const SharedBytes& file);

void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace engine::detail
