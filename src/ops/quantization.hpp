// The operators of quantisation that have no public function.
#pragma once

#include "engine/ops/quantization.hpp"
#include "ir/operators.hpp"

namespace engine::detail {

struct LevelRange {
  /// With 0 bits, all that the dtype has.
  explicit LevelRange(DType dtype, int bits = 0);

  std::int64_t least;
  std::int64_t most;
};

/// The scale and the zero point, in shapes that broadcast to x. `levels` is the dtype of a missing zero
/// point.
Tensors spread_over(const Tensor& x, const Quantization& quantization, DType levels);

/// Each element `block_size` times along the axis, which then has this size.
Tensor repeat_blocks(const Tensor& x, std::int64_t axis, std::int64_t block_size, const Dim& size);

/// `choose_quantization` for uint8 and the whole tensor, as one operator.
Quantization dynamic_quantization(const Tensor& x);

/// The exact int32 sums of `(a - a_zero) * (b - b_zero)`, for 8-bit operands. A zero point broadcasts to its
/// operand.
Tensor integer_matmul(const Tensor& a, const Tensor& b, const Tensor& a_zero, const Tensor& b_zero);
/// The same for a `conv` with these attributes, whose padding stands for 0.
Tensor integer_conv(const Tensor& x, const Tensor& weight, const Tensor& x_zero, const Tensor& weight_zero,
                    const Attributes& attributes);

}  // namespace engine::detail
