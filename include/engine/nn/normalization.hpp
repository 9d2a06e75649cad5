/// @file
/// Normalisation layers. Each `gamma` starts at 1, and each `beta` at 0.
#pragma once

#include "engine/nn/cell.hpp"

namespace engine::nn {

/// The options of BatchNorm.
struct BatchNormOptions {
  /// Added to the variance under the root.
  double eps = 1e-5;
  /// The share of the old moving statistics that is kept; PyTorch's `momentum` is one minus this.
  double momentum = 0.9;
  /// Whether gamma and beta are trained.
  bool affine = true;
  /// Takes the statistics of all ranks' rows. Every rank must then run the layer in each step.
  bool sync = false;
};

/// Batch normalisation of each channel of [batch, channels, ...], with any number of further axes. In
/// training mode it uses the batch's statistics, and updates the moving ones with the mean and the unbiased
/// variance. Otherwise, or after `Cell::freeze`, it uses the moving ones.
class BatchNorm : public CellOf<BatchNorm> {
 public:
  /// Lets `Cell::child` take the options in braces.
  using Options = BatchNormOptions;

  /// `num_features` is the number of channels, and the size of each parameter.
  explicit BatchNorm(std::int64_t num_features, const BatchNormOptions& options = {});
  /// `(x - mean) / sqrt(variance + eps) * gamma + beta`.
  Tensor construct(const Tensor& x) const;

  Parameter gamma;
  Parameter beta;
  Parameter moving_mean;
  Parameter moving_variance;

 private:
  BatchNormOptions options_;
};

/// Layer normalisation over the last axes. The default epsilon is MindSpore's 1e-7, not PyTorch's 1e-5.
class LayerNorm : public CellOf<LayerNorm> {
 public:
  /// Normalises over last axes of this shape, which gamma and beta have too.
  explicit LayerNorm(const Shape& normalized_shape, double epsilon = 1e-7);
  /// Normalises over the last axis, which has this size.
  explicit LayerNorm(std::int64_t size, double epsilon = 1e-7) : LayerNorm(Shape{size}, epsilon) {}
  /// `(x - mean) / sqrt(variance + epsilon) * gamma + beta`.
  Tensor construct(const Tensor& x) const;

  Parameter gamma;
  Parameter beta;

 private:
  double epsilon_;
};

/// Group normalisation: over each group of channels, and the spatial axes, of each example.
class GroupNorm : public CellOf<GroupNorm> {
 public:
  /// `num_groups` must divide `num_channels`. gamma and beta have one element per channel.
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels, double eps = 1e-5);
  /// `(x - mean) / sqrt(variance + eps) * gamma + beta`, for x of [batch, channels, ...].
  Tensor construct(const Tensor& x) const;

  Parameter gamma;
  Parameter beta;

 private:
  std::int64_t groups_;
  double epsilon_;
};

/// The options of InstanceNorm.
struct InstanceNormOptions {
  double eps = 1e-5;    ///< Added to the variance under the root.
  bool affine = false;  ///< Whether there are a gamma and a beta.
};

/// Instance normalisation, as in PyTorch: over the spatial axes of each channel of each example, in both
/// phases.
class InstanceNorm : public CellOf<InstanceNorm> {
 public:
  /// Lets `Cell::child` take the options in braces.
  using Options = InstanceNormOptions;

  /// `num_features` is the number of channels.
  explicit InstanceNorm(std::int64_t num_features, const InstanceNormOptions& options = {});
  /// Normalises x, which is [batch, channels, spatial...].
  Tensor construct(const Tensor& x) const;

  Parameter gamma;  ///< Undefined without `affine`, as beta is.
  Parameter beta;

 private:
  std::int64_t channels_;
  double epsilon_;
};

/// Root-mean-square normalisation over the last axis, as in Llama: engine::rms_norm with a learned gamma.
class RMSNorm : public CellOf<RMSNorm> {
 public:
  /// `size` is that of the last axis, and of gamma.
  explicit RMSNorm(std::int64_t size, double epsilon = 1e-6);
  /// `x / sqrt(mean(x^2) + epsilon) * gamma`, computed in float32 or wider and returned in x's dtype.
  Tensor construct(const Tensor& x) const;

  Parameter gamma;

 private:
  double epsilon_;
};

}  // namespace engine::nn
