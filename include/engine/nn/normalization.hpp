// Each `gamma` starts at 1, and each `beta` at 0.
#pragma once

#include "engine/nn/cell.hpp"

namespace engine::nn {

struct BatchNormOptions {
  double eps = 1e-5;
  /// The share of the old moving statistics that is kept; PyTorch's `momentum` is one minus this.
  double momentum = 0.9;
  /// Whether gamma and beta are trained.
  bool affine = true;
  /// Takes the statistics of all ranks' rows. Every rank must then run the layer in each step.
  bool sync = false;
};

/// For [batch, channels, ...]. While training it uses the batch's statistics, and updates the moving ones
/// with the mean and the unbiased variance.
class BatchNorm : public CellOf<BatchNorm> {
 public:
  using Options = BatchNormOptions;

  explicit BatchNorm(std::int64_t num_features, const BatchNormOptions& options = {});
  Tensor construct(const Tensor& x) const;

  Parameter gamma;
  Parameter beta;
  Parameter moving_mean;
  Parameter moving_variance;

 private:
  BatchNormOptions options_;
};

/// Over the last axes, which have this shape.
class LayerNorm : public CellOf<LayerNorm> {
 public:
  explicit LayerNorm(const Shape& normalized_shape, double epsilon = 1e-7);
  explicit LayerNorm(std::int64_t size, double epsilon = 1e-7) : LayerNorm(Shape{size}, epsilon) {}
  Tensor construct(const Tensor& x) const;

  Parameter gamma;
  Parameter beta;

 private:
  double epsilon_;
};

/// Over each group of channels, and the spatial axes, of each example.
class GroupNorm : public CellOf<GroupNorm> {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels, double eps = 1e-5);
  Tensor construct(const Tensor& x) const;

  Parameter gamma;
  Parameter beta;

 private:
  std::int64_t groups_;
  double epsilon_;
};

/// `x / sqrt(mean(x^2) + epsilon) * gamma` on the last axis.
class RMSNorm : public CellOf<RMSNorm> {
 public:
  explicit RMSNorm(std::int64_t size, double epsilon = 1e-6);
  Tensor construct(const Tensor& x) const;

  Parameter gamma;

 private:
  double epsilon_;
};

}  // namespace engine::nn
