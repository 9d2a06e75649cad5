// The loss is multiplied by a scale before the backward pass and the gradients are divided by it after, so
// that small ones survive float16.
#pragma once

#include "engine/ops/parameter.hpp"

namespace engine::train {

/// Copies share their state.
class LossScaleManager {
 public:
  /// A float32 scalar.
  const Parameter& scale() const { return scale_; }
  /// Whether a step with a gradient that is not finite is skipped.
  bool drops_overflow_update() const { return drops_; }
  Parameters state() const;

  /// Adjusts the scale after a step, given a bool scalar.
  void update(const Tensor& overflow) const;

 protected:
  LossScaleManager(double scale, bool drops);
  LossScaleManager(double scale, double factor, std::int64_t window);

 private:
  Parameter scale_;
  bool drops_ = true;
  double factor_ = 1;
  std::int64_t window_ = 0;
  Parameter step_;
  Parameter last_change_;
  Parameter overflows_;
};

/// An overflow divides the scale by `scale_factor`, down to 1, and `scale_window` steps without one multiply
/// it. More than 1000 overflows in a row are a RuntimeError.
struct DynamicLossScaleManager : LossScaleManager {
  explicit DynamicLossScaleManager(double init_loss_scale = 1 << 24, double scale_factor = 2,
                                   std::int64_t scale_window = 2000)
      : LossScaleManager(init_loss_scale, scale_factor, scale_window) {}
};

/// Without `drop_overflow_update` no step is skipped, and the optimizer's `loss_scale` must equal this one.
struct FixedLossScaleManager : LossScaleManager {
  explicit FixedLossScaleManager(double loss_scale = 128, bool drop_overflow_update = true)
      : LossScaleManager(loss_scale, drop_overflow_update) {}
};

}  // namespace engine::train
