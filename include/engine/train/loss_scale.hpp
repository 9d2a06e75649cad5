/// @file
/// Loss scaling, which keeps small gradients from vanishing in float16.
#pragma once

#include "engine/ops/parameter.hpp"

namespace engine::train {

/// Holds the scale by which the loss is multiplied before the backward pass, and the gradients divided after
/// it. That lets small gradients survive float16. Make a DynamicLossScaleManager or a FixedLossScaleManager.
/// Copies share their state.
class LossScaleManager {
 public:
  /// The current scale, a float32 scalar.
  const Parameter& scale() const { return scale_; }
  /// Whether a step with a gradient that is not finite is skipped.
  bool drops_overflow_update() const { return drops_; }
  /// The parameters that a checkpoint saves: the scale and, if it is dynamic, its counters.
  Parameters state() const;

  /// Adjusts a dynamic scale after a step. `overflow` is a bool scalar: whether a gradient was not finite.
  void update(const Tensor& overflow) const;

 protected:
  /// A fixed scale. With `drops`, a step that overflows is skipped.
  LossScaleManager(double scale, bool drops);
  /// A dynamic scale, which changes by `factor` and grows after `window` steps without an overflow.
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

/// A loss scale that adapts, and skips steps that overflow. More than 1000 in a row are a RuntimeError.
struct DynamicLossScaleManager : LossScaleManager {
  /// An overflow divides the scale by `scale_factor`, down to 1, and `scale_window` steps without one
  /// multiply it.
  explicit DynamicLossScaleManager(double init_loss_scale = 1 << 24, double scale_factor = 2,
                                   std::int64_t scale_window = 2000)
      : LossScaleManager(init_loss_scale, scale_factor, scale_window) {}
};

/// A loss scale that never changes.
struct FixedLossScaleManager : LossScaleManager {
  /// Without `drop_overflow_update` no step is skipped, and the optimizer's `loss_scale` must equal this one.
  explicit FixedLossScaleManager(double loss_scale = 128, bool drop_overflow_update = true)
      : LossScaleManager(loss_scale, drop_overflow_update) {}
};

}  // namespace engine::train
