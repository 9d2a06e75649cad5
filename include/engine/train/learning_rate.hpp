#pragma once

#include <functional>
#include <variant>

#include "engine/core/tensor.hpp"

namespace engine::optim {

/// A function from the number of updates so far, a float64 scalar, to the learning rate. It is written with
/// operators, since it becomes part of the compiled step.
using Schedule = std::function<Tensor(const Tensor& step)>;

/// A value, a list with one value per update, or a schedule. An update past the end of a list is an error.
class LearningRate {
 public:
  /// A fixed rate, which `Optimizer::set_learning_rate` can change. It must be finite and not negative.
  LearningRate(double value);
  /// One rate for each update, in order.
  LearningRate(const std::vector<double>& list);
  /// A Schedule such as `cosine_decay` returns, or a lambda of that form.
  template <std::convertible_to<Schedule> F>
  LearningRate(F schedule) : content_(Schedule(std::move(schedule))) {}

 private:
  friend class Optimizer;
  std::variant<double, Schedule> content_;
};

/// A rate that falls from `max_rate` to `min_rate` along half a cosine in `decay_steps`, and then stays.
Schedule cosine_decay(double max_rate, std::int64_t decay_steps, double min_rate = 0);
/// `(rate - end_rate) * (1 - step / decay_steps)^power + end_rate`, and then constant.
Schedule polynomial_decay(double rate, std::int64_t decay_steps, double end_rate = 0, double power = 1);
/// `rate * decay_rate^(step / decay_steps)`; with `is_stair` the exponent is rounded down.
Schedule exponential_decay(double rate, double decay_rate, std::int64_t decay_steps, bool is_stair = false);
/// `schedule` times `min(1, (step + 1) / warmup_steps)`.
Schedule with_warmup(Schedule schedule, std::int64_t warmup_steps);

}  // namespace engine::optim
