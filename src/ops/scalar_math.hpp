// Arithmetic on single elements that is defined for every input.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "engine/core/dtype.hpp"

namespace engine::detail {

/// Integers compute in uint64, where overflow wraps around instead of being undefined.
template <class T>
constexpr auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::uint64_t>(value);
  } else {
    return value;
  }
}

/// The unsigned integer that is as wide as T.
template <class T>
using BitsOf =
    std::conditional_t<sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint16_t>,
                       std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

/// The type in which reference kernels add up Ts.
template <class T>
using Accumulator = std::conditional_t<!std::is_integral_v<T>, double,
                                       std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>>;

template <class T>
constexpr bool is_nan_value(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return __builtin_isnan(value);
  } else {
    return false;
  }
}

template <class T>
constexpr bool is_negative(T value) {
  if constexpr (std::is_signed_v<T>) {
    return value < 0;
  } else {
    return false;
  }
}

template <class T>
constexpr T larger(T a, T b) {
  const T plain = a < b ? b : a;
  return is_nan_value(b) ? b : plain;
}

template <class T>
constexpr T smaller(T a, T b) {
  const T plain = b < a ? b : a;
  return is_nan_value(b) ? b : plain;
}

/// The identities of `larger` and `smaller`.
template <class T>
constexpr T lowest_value = std::is_floating_point_v<T> ? static_cast<T>(-std::numeric_limits<T>::infinity())
                                                       : std::numeric_limits<T>::lowest();
template <class T>
constexpr T highest_value =
    std::is_floating_point_v<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();

}  // namespace engine::detail
