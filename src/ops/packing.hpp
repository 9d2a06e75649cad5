// Numbers of a byte or less, which have no dtype. They are stored as bytes, and read through `unpack`.
#pragma once

#include <span>
#include <string_view>

#include "engine/core/tensor.hpp"

namespace engine::detail {

struct PackedFormat {
  /// Which codes are no numbers.
  enum class Specials : std::uint8_t {
    none,
    ieee,        // the top exponent is infinity or NaN
    top_is_nan,  // of either sign
    minus_zero_is_nan,
  };

  std::string_view name;
  int bits;
  DType dtype;  // of the unpacked numbers: int8, uint8 or float32
  int mantissa_bits = 0;
  int exponent_bias = 0;
  Specials specials = Specials::none;

  std::int64_t per_byte() const { return 8 / bits; }
  /// The dtype of the bytes.
  DType stored() const { return dtype == DType::int8 ? DType::int8 : DType::uint8; }
  float value(unsigned code) const;
  float largest() const;
};

/// Throws ValueError for an unknown name.
const PackedFormat& packed_format(std::string_view name);

/// The numbers in each byte, the one in the low bits first, along the last axis.
Tensor unpack(const Tensor& bytes, const PackedFormat& format);

/// The nearest numbers of a floating format, as float32. One beyond its range becomes the largest
/// if it `saturates`, and otherwise infinity or NaN.
Tensor round_to(const Tensor& x, const PackedFormat& format, bool saturates);

}  // namespace engine::detail
