/// @file
/// Quantisation: floats stored as small integers, the *levels*, where `value = (level - zero_point) * scale`.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/core/tensor.hpp"

namespace engine {

/// How the levels of one tensor stand for its values.
struct Quantization {
  /// One number for the whole tensor, or a vector with one for each position on `axis`. With a `block_size`
  /// it has the tensor's shape, except that `axis` counts the blocks.
  Tensor scale;
  /// The level that stands for 0, in the shape of `scale`. Its dtype is that of the levels. If it is left
  /// out, it is 0, and `quantize` gives int8. `dequantize` also takes floats.
  Tensor zero_point{};
  std::int64_t axis = 0;
  /// How many neighbours on `axis` share a scale, or 0 for no blocks. The last block may be shorter.
  std::int64_t block_size = 0;
  /// Limits the levels to so many bits, such as 4, or is 0 for all that their dtype has.
  int bits = 0;
  /// Lets a compiled product with the dequantised tensor round its other operand to int8, in blocks of up to
  /// 32, and these scales to 11 bits. That is two to three times faster, and adds an error of under 1%.
  bool int8_products = false;
};

/// The levels nearest to `x / scale + zero_point`, with ties to even, limited to their range. They are 8-bit
/// or 16-bit integers. A gradient that reaches them through `dequantize` passes straight through the
/// rounding, and is 0 beyond the range.
Tensor quantize(const Located<Tensor>& x, const Quantization& quantization);

/// `(levels - zero_point) * scale`, in the dtype of the scale. A compiled graph keeps the levels of a weight
/// as they are, and multiplies with them directly where the backend can.
Tensor dequantize(const Located<Tensor>& levels, const Quantization& quantization);

/// What `choose_quantization` is to choose.
struct QuantizationScheme {
  /// That of the levels: int8, uint8, int16 or uint16.
  DType dtype = DType::int8;
  /// As in Quantization.
  int bits = 0;
  /// Whether the zero point is the middle level, whatever the values are.
  bool symmetric = false;
  /// The axis whose positions, or blocks, get scales of their own; none for one scale.
  std::optional<std::int64_t> axis{};
  /// As in Quantization.
  std::int64_t block_size = 0;
};

/// The quantisation whose range just covers the values of `x`, and 0. No gradient passes through it.
Quantization choose_quantization(const Located<Tensor>& x, const QuantizationScheme& scheme = {});

/// Stores 4-bit levels, int8 or uint8, two to a byte along the last axis, whose size must be even. The first
/// of each two takes the low bits.
Tensor pack_4bit(const Located<Tensor>& levels);
/// The reverse of `pack_4bit`. A compiled graph keeps a weight packed.
Tensor unpack_4bit(const Located<Tensor>& bytes);

/// A weight as a file stores it: floats of any dtype, or levels. It never changes, so graphs share it without
/// a copy, and their products read it in its own bits.
class FrozenTensor {
 public:
  /// A handle to nothing.
  FrozenTensor() = default;
  /// Takes over the elements, which nothing may change afterwards. With a quantisation they are levels, and
  /// if its `bits` is 4, packed as by `pack_4bit`. Its tensors are taken over too.
  explicit FrozenTensor(const Tensor& elements, std::optional<Quantization> quantization = {});

  bool defined() const { return elements_.defined(); }  ///< False for a default-constructed one.
  const Tensor& elements() const { return elements_; }  ///< The floats or the levels, as they are stored.
  /// None for floats.
  const std::optional<Quantization>& quantization() const { return quantization_; }
  /// That of the values.
  Shape shape() const;
  /// The values as float32. In a graph they are not computed where a product or `gather` reads them.
  Tensor values() const;
  /// One position on the first axis, which must not be the axis of the quantisation.
  FrozenTensor operator[](std::int64_t index) const;

 private:
  Tensor elements_;
  std::optional<Quantization> quantization_;
};

}  // namespace engine
