#pragma once

#include <cstdint>

#include "engine/core/tensor.hpp"

namespace engine {

/// Normalises [batch, channels, ...] with the given statistics; the other tensors are [channels].
Tensor batch_norm(const Located<Tensor>& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean,
                  const Tensor& variance, double epsilon = 1e-5);

/// Normalises over the axes from `axis` on, to which gamma and beta broadcast.
Tensor layer_norm(const Located<Tensor>& x, const Tensor& gamma, const Tensor& beta, std::int64_t axis = -1,
                  double epsilon = 1e-5);

struct Moments {
  Tensor mean;
  Tensor variance;  // biased
};

/// The statistics of each channel of [batch, channels, ...]. For half floats they are float32.
Moments channel_moments(const Located<Tensor>& x);

}  // namespace engine
