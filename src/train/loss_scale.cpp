#include "engine/train/loss_scale.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"

namespace engine::train {

using detail::fail;

namespace {

constexpr int max_overflows = 1000;

Parameter counter(std::string name, std::int32_t first) {
  return Parameter(Tensor::scalar(first), std::move(name), false);
}

}  // namespace

LossScaleManager::LossScaleManager(double scale, bool drops) : drops_(drops) {
  if (!(scale >= 1 && scale <= std::numeric_limits<float>::max()))
    fail("the loss scale must be at least 1, and finite in float32; got {}", scale);
  scale_ = Parameter(Tensor::scalar(static_cast<float>(scale)), "scale_sense", false);
}

LossScaleManager::LossScaleManager(double scale, double factor, std::int64_t window)
    : LossScaleManager(scale, true) {
  if (!(factor > 1) || !std::isfinite(factor)) fail("the scale factor must be above 1, got {}", factor);
  if (window < 1 || window > INT32_MAX)
    fail("the scale window must be between 1 and {} steps, got {}", INT32_MAX, window);
  factor_ = factor;
  window_ = window;
  step_ = counter("current_iterator_step", 1);
  last_change_ = counter("last_overflow_iterator_step", 0);
  overflows_ = counter("consecutive_overflows", 0);
}

Parameters LossScaleManager::state() const {
  return window_ == 0 ? Parameters{scale_} : Parameters{scale_, step_, last_change_, overflows_};
}

void LossScaleManager::update(const Tensor& overflow) const {
  if (window_ == 0) return;
  const Tensor is_due = step_ - last_change_ >= window_;
  const Tensor raised = scale_ * factor_;
  assign(scale_, where(overflow, maximum(scale_ / factor_, 1),
                       where(logical_and(is_due, is_finite(raised)), raised, scale_)));
  assign(last_change_, where(logical_or(overflow, is_due), step_, last_change_));
  assign(step_, step_ + 1);
  assign(overflows_, where(overflow, overflows_ + 1, 0));
  ensure(overflows_ <= max_overflows, fmt::format("the gradients overflowed in more than {} steps in a row; "
                                                  "look for NaN in the data, or lower the learning rate",
                                                  max_overflows));
}

}  // namespace engine::train
