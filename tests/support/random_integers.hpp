#pragma once

#include <engine/core/generator.hpp>

/// A function that draws an integer between two bounds, both included.
inline auto integers_from(engine::Generator& random) {
  return [&random](std::int64_t low, std::int64_t high) {
    return random.uniform({}, static_cast<double>(low), static_cast<double>(high + 1), engine::DType::int64)
        .item<std::int64_t>();
  };
}
