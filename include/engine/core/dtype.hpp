#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>

namespace engine {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
};

/// IEEE 754 half precision. A storage type: arithmetic happens in float.
struct Float16 {
  Float16() = default;
  /// Rounds to the nearest half-precision value.
  explicit Float16(float value);
  /// Widens without loss.
  operator float() const;
  std::uint16_t bits = 0;
};

/// The upper half of a float32. A storage type: arithmetic happens in float.
struct BFloat16 {
  BFloat16() = default;
  /// Rounds to the nearest bfloat16 value.
  explicit BFloat16(float value);
  /// Widens without loss.
  operator float() const;
  std::uint16_t bits = 0;
};

/// Float16 or BFloat16.
template <class T>
concept HalfFloat = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

/// A type that a tensor can hold.
template <class T>
concept Element = HalfFloat<T> || (std::is_arithmetic_v<T> && sizeof(T) <= 8);

/// The type in which arithmetic on T is done: float for the half floats, otherwise T.
template <class T>
using Computed = std::conditional_t<HalfFloat<T>, float, T>;

/// The dtype of a C++ type: `dtype_of<float>` is `DType::float32`.
template <Element T>
inline constexpr DType dtype_of = [] {
  using enum DType;
  if (std::is_same_v<T, bool>) return boolean;
  if (HalfFloat<T>) return std::is_same_v<T, Float16> ? float16 : bfloat16;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? float32 : float64;
  const int log_size = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? int8 : uint8) + log_size);
}();

/// Whether the dtype is float16, bfloat16, float32 or float64.
constexpr bool is_floating(DType dtype) { return dtype >= DType::float16; }
/// Whether the dtype is a signed or unsigned integer; bool is not.
constexpr bool is_integer(DType dtype) { return dtype != DType::boolean && !is_floating(dtype); }
/// Whether the dtype is one of uint8 to uint64; bool is not.
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::uint8 && dtype <= DType::uint64; }

/// Calls `visit.template operator()<T>()` with the C++ type of `dtype`.
template <class Visit>
constexpr decltype(auto) dispatch(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::boolean: return visit.template operator()<bool>();
    case DType::int8: return visit.template operator()<std::int8_t>();
    case DType::int16: return visit.template operator()<std::int16_t>();
    case DType::int32: return visit.template operator()<std::int32_t>();
    case DType::int64: return visit.template operator()<std::int64_t>();
    case DType::uint8: return visit.template operator()<std::uint8_t>();
    case DType::uint16: return visit.template operator()<std::uint16_t>();
    case DType::uint32: return visit.template operator()<std::uint32_t>();
    case DType::uint64: return visit.template operator()<std::uint64_t>();
    case DType::float16: return visit.template operator()<Float16>();
    case DType::bfloat16: return visit.template operator()<BFloat16>();
    case DType::float32: return visit.template operator()<float>();
    default: return visit.template operator()<double>();
  }
}

/// Calls `visit.template operator()<T>()` with the C++ type of `dtype`, which must be floating.
template <class Visit>
constexpr decltype(auto) dispatch_floating(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::float16: return visit.template operator()<Float16>();
    case DType::bfloat16: return visit.template operator()<BFloat16>();
    case DType::float32: return visit.template operator()<float>();
    default: return visit.template operator()<double>();
  }
}

/// Bytes per element.
constexpr std::int64_t size_of(DType dtype) {
  return dispatch(dtype, []<class T>() { return std::int64_t{sizeof(T)}; });
}

/// Converts one element. Floats saturate at an integer type's range and NaN becomes 0; integers wrap.
template <Element To, Element From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (HalfFloat<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (HalfFloat<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && is_integer(dtype_of<To>)) {
    using Limits = std::numeric_limits<To>;
    constexpr auto low = static_cast<From>(Limits::min());
    constexpr auto high = static_cast<From>(Limits::max());
    // As choices between values, which compilers vectorise.
    const From above = value < low ? low : value;
    const auto inside = static_cast<To>(above < high ? above : From{0});
    return value >= high ? Limits::max() : inside;
  } else {
    return static_cast<To>(value);
  }
}

/// The dtype in which a binary operator combines `a` and `b`. A float wins over an integer, and either over
/// bool; otherwise it is the smallest dtype that holds both. Throws TypeError for uint64 with a signed
/// integer.
DType promote(DType a, DType b);

/// The dtype's name: "float32", "int64", "bool" and so on.
std::string_view to_string(DType dtype);
/// The dtype named "float32", "bool" and so on, in any letter case. Throws TypeError for other names.
DType parse_dtype(std::string_view name);

}  // namespace engine
