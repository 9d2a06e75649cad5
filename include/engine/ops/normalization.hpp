/// @file
/// Normalisation with explicit weights. engine/nn/normalization.hpp has the layers.
#pragma once

#include <cstdint>

#include "engine/core/tensor.hpp"

namespace engine {

/// `(x - mean) / sqrt(variance + epsilon) * gamma + beta` for each channel. x is [batch, channels, ...] and
/// the other tensors are [channels]. `channel_moments` gives a batch's own statistics.
Tensor batch_norm(const Located<Tensor>& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean,
                  const Tensor& variance, double epsilon = 1e-5);

/// `(x - mean) / sqrt(variance + epsilon) * gamma + beta`, with the statistics of the axes from `axis` on.
/// gamma and beta broadcast to those axes.
Tensor layer_norm(const Located<Tensor>& x, const Tensor& gamma, const Tensor& beta, std::int64_t axis = -1,
                  double epsilon = 1e-5);

/// The same with the statistics of each example's groups of channels. x is [batch, channels, ...], and gamma
/// and beta are [channels] or undefined. With a group for each channel this is instance normalisation.
Tensor group_norm(const Located<Tensor>& x, const Dim& groups, const Tensor& gamma = {},
                  const Tensor& beta = {}, double epsilon = 1e-5);

/// `x / sqrt(mean(x^2) + epsilon) * gamma` along the last axis, as in Llama. Without gamma nothing is scaled.
/// The squares of half floats are summed in float32. nn::RMSNorm is the layer that learns gamma.
Tensor rms_norm(const Located<Tensor>& x, const Tensor& gamma = {}, double epsilon = 1e-6);

/// What `channel_moments` returns: two tensors of shape [channels].
struct Moments {
  Tensor mean;
  Tensor variance;  ///< Biased: divided by the count, not by one less.
};

/// The mean and variance of each channel of x, which is [batch, channels, ...]. Half floats give float32.
Moments channel_moments(const Located<Tensor>& x);

}  // namespace engine
