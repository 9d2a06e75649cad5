#pragma once

#include <cstdint>

#include "engine/ops/tensor_like.hpp"

namespace engine {

Tensor relu(const Located<Tensor>& x);
Tensor relu6(const Located<Tensor>& x);
/// `slope * x` where x is negative. With a tensor of slopes this is PReLU.
Tensor leaky_relu(const Located<Tensor>& x, const TensorLike& slope = 0.01);
Tensor elu(const Located<Tensor>& x, const TensorLike& alpha = 1);
Tensor sigmoid(const Located<Tensor>& x);
Tensor tanh(const Located<Tensor>& x);
Tensor silu(const Located<Tensor>& x);
Tensor softplus(const Located<Tensor>& x);
/// The exact form, and the approximation by tanh.
Tensor gelu(const Located<Tensor>& x);
Tensor gelu_tanh(const Located<Tensor>& x);

Tensor softmax(const Located<Tensor>& x, std::int64_t axis = -1);
Tensor log_softmax(const Located<Tensor>& x, std::int64_t axis = -1);

}  // namespace engine
