#pragma once

#include <bit>

#include "ops/scalar_math.hpp"

namespace engine::detail {

/// An integer that sorts as the value does, with NaN last.
template <class T>
BitsOf<T> sort_key(T value) {
  using Bits = BitsOf<T>;
  constexpr auto sign = static_cast<Bits>(Bits{1} << (8 * sizeof(T) - 1));
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Bits>(value + T{0});  // -0 becomes 0
    return is_nan_value(value) ? ~Bits{0} : bits ^ (-(bits >> (8 * sizeof(T) - 1)) | sign);
  } else {
    return static_cast<Bits>(static_cast<Bits>(value) ^ (std::is_signed_v<T> ? sign : 0));
  }
}

}  // namespace engine::detail
