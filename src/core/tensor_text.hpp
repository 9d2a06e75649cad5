#pragma once

#include <string>

#include "engine/core/dtype.hpp"

namespace engine::detail {

/// MindSpore's spelling: "Float32", "UInt8", "BFloat16".
std::string capitalized_name(DType dtype);

}  // namespace engine::detail
