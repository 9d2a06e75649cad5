#include "engine/core/dtype.hpp"

#include <Eigen/Core>
#include <array>
#include <bit>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace engine {
namespace {

constexpr std::array<std::string_view, 13> names{"bool",     "int8",    "int16",  "int32",  "int64",
                                                 "uint8",    "uint16",  "uint32", "uint64", "float16",
                                                 "bfloat16", "float32", "float64"};

}  // namespace

Float16::Float16(float value) : bits(std::bit_cast<std::uint16_t>(Eigen::half(value))) {}
Float16::operator float() const { return Eigen::numext::bit_cast<Eigen::half>(bits); }
BFloat16::BFloat16(float value) : bits(std::bit_cast<std::uint16_t>(Eigen::bfloat16(value))) {}
BFloat16::operator float() const { return Eigen::numext::bit_cast<Eigen::bfloat16>(bits); }

DType promote(DType a, DType b) {
  if (a == b || b == DType::boolean) return a;
  if (a == DType::boolean) return b;
  if (is_floating(a) != is_floating(b)) return is_floating(a) ? a : b;
  if (is_floating(a) && size_of(a) == size_of(b)) return DType::float32;
  if (is_unsigned(a) == is_unsigned(b)) return size_of(a) > size_of(b) ? a : b;

  const DType unsigned_side = is_unsigned(a) ? a : b;
  const DType signed_side = is_unsigned(a) ? b : a;
  if (size_of(signed_side) > size_of(unsigned_side)) return signed_side;
  if (unsigned_side == DType::uint64) {
    detail::fail<TypeError>("no integer type holds both {} and {}; cast one of them", a, b);
  }
  return size_of(unsigned_side) == 1   ? DType::int16
         : size_of(unsigned_side) == 2 ? DType::int32
                                       : DType::int64;
}

std::string_view to_string(DType dtype) { return names.at(static_cast<std::size_t>(dtype)); }

DType parse_dtype(std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), detail::lower_case(name));
  if (found == names.end()) {
    detail::fail<TypeError>("unknown dtype '{}'; expected one of {}", name, detail::join(names));
  }
  return static_cast<DType>(found - names.begin());
}

}  // namespace engine
