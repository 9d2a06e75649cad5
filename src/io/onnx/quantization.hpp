// How converters read quantised operands. A scale is an input of the node, and its zero point the next one
// unless another is named.
#pragma once

#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {

/// Checks a scale's values where they are known, and keeps training from changing it.
Tensor scale_input(const Call& call, std::size_t input, bool divides = false);

/// A scale or zero point of x in a shape that broadcasts to it. A vector runs along `axis`.
Tensor along(const Call& call, std::size_t input, const Tensor& parameter, const Tensor& x,
             std::int64_t axis);

struct Quantized {
  std::size_t levels;
  std::size_t scale = levels + 1;
  std::size_t zero_point = scale + 1;
  std::int64_t axis = -1;
};
/// In float32.
Tensor dequantized(const Call& call, const Quantized& inputs);

/// With one scale. `otherwise` is the dtype if the zero point is left out.
Tensor requantized(const Call& call, const Tensor& x, std::size_t scale, DType otherwise);

/// An int32 bias, whose scale is the product of the operands'.
Tensor dequantized_bias(const Tensor& bias, const Tensor& a_scale, const Tensor& b_scale);

}  // namespace engine::detail::onnx
