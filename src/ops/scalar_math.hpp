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

/// The type in which reference kernels add up Ts.
template <class T>
using Accumulator = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;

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
  return a < b || is_nan_value(b) ? b : a;
}

template <class T>
constexpr T smaller(T a, T b) {
  return b < a || is_nan_value(b) ? b : a;
}

/// The identities of `larger` and `smaller`.
template <class T>
constexpr T lowest_value = std::is_floating_point_v<T> ? static_cast<T>(-std::numeric_limits<T>::infinity())
                                                       : std::numeric_limits<T>::lowest();
template <class T>
constexpr T highest_value =
    std::is_floating_point_v<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();

}  // namespace engine::detail
