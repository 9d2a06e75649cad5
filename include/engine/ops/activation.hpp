#pragma once

#include <cstdint>

#include "engine/ops/tensor_like.hpp"

namespace engine {

/// `max(x, 0)`. NaN stays NaN.
Tensor relu(const Located<Tensor>& x);
/// `min(max(x, 0), 6)`.
Tensor relu6(const Located<Tensor>& x);
/// `slope * x` where x is negative, and x elsewhere. With a tensor of slopes this is PReLU.
Tensor leaky_relu(const Located<Tensor>& x, const TensorLike& slope = 0.01);
/// `alpha * (exp(x) - 1)` where x is negative, and x elsewhere.
Tensor elu(const Located<Tensor>& x, const TensorLike& alpha = 1);
/// `1 / (1 + exp(-x))`.
Tensor sigmoid(const Located<Tensor>& x);
/// The hyperbolic tangent of each element.
Tensor tanh(const Located<Tensor>& x);
/// `x * sigmoid(x)`, also known as swish.
Tensor silu(const Located<Tensor>& x);
/// `slope * x + offset`, limited to [0, 1]. No gradient passes at the two corners.
Tensor hard_sigmoid(const Located<Tensor>& x, double slope = 1.0 / 6, double offset = 0.5);
/// `x * hard_sigmoid(x)`, as in MobileNetV3.
Tensor hard_swish(const Located<Tensor>& x);
/// `log(1 + exp(x))`, computed without overflow.
Tensor softplus(const Located<Tensor>& x);
/// The exact GELU: `x * (1 + erf(x / sqrt(2))) / 2`.
Tensor gelu(const Located<Tensor>& x);
/// The approximate GELU: `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`.
Tensor gelu_tanh(const Located<Tensor>& x);

/// `exp(x) / sum(exp(x))` along an axis, computed without overflow. A row that is all -inf gives NaN.
Tensor softmax(const Located<Tensor>& x, std::int64_t axis = -1);
/// `x - log(sum(exp(x)))` along an axis, which is more accurate than `log(softmax(x))`.
Tensor log_softmax(const Located<Tensor>& x, std::int64_t axis = -1);

}  // namespace engine
