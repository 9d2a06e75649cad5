#pragma once

#include <cstdint>

#include "engine/ops/tensor_like.hpp"

namespace engine {

Tensor relu(const Tensor& x);
Tensor relu6(const Tensor& x);
/// `slope * x` where x is negative. With a tensor of slopes this is PReLU.
Tensor leaky_relu(const Tensor& x, const TensorLike& slope = 0.01);
Tensor elu(const Tensor& x, const TensorLike& alpha = 1);
Tensor sigmoid(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor softplus(const Tensor& x);
/// The exact form, and the approximation by tanh.
Tensor gelu(const Tensor& x);
Tensor gelu_tanh(const Tensor& x);

Tensor softmax(const Tensor& x, std::int64_t axis = -1);
Tensor log_softmax(const Tensor& x, std::int64_t axis = -1);

}  // namespace engine
