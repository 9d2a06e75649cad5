#include "engine/train/learning_rate.hpp"

#include <cmath>
#include <numbers>

#include "core/fail.hpp"

#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"

namespace engine::optim {
namespace {

using detail::fail;

double checked_rate(double rate) {
  if (!(rate >= 0) || !std::isfinite(rate))
    fail("a learning rate must be finite and not negative, got {}", rate);
  return rate;
}

double checked_steps(std::int64_t steps) {
  if (steps < 1) fail("a schedule needs at least one step, got {}", steps);
  return static_cast<double>(steps);
}

}  // namespace

LearningRate::LearningRate(double value) : content_(checked_rate(value)) {}

LearningRate::LearningRate(const std::vector<double>& list) {
  if (list.empty()) fail("a list of learning rates cannot be empty");
  std::vector<float> rates;
  for (const double rate : list) rates.push_back(static_cast<float>(checked_rate(rate)));
  content_ = [table = Tensor::from(rates, {rates.size()})](const Tensor& step) {
    const Tensor position = cast(step, DType::int64);
    ensure(position < table.count(),
           fmt::format("the list of learning rates ends after {} updates", table.count()));
    return gather(table, position);
  };
}

Schedule cosine_decay(double max_rate, std::int64_t decay_steps, double min_rate) {
  return [range = checked_rate(max_rate) - checked_rate(min_rate), steps = checked_steps(decay_steps),
          min_rate](const Tensor& step) {
    return (cos(minimum(step / steps, 1) * std::numbers::pi) + 1) * (range / 2) + min_rate;
  };
}

Schedule polynomial_decay(double rate, std::int64_t decay_steps, double end_rate, double power) {
  if (!(power > 0)) fail("polynomial_decay: the power must be positive, got {}", power);
  return [range = checked_rate(rate) - checked_rate(end_rate), steps = checked_steps(decay_steps), end_rate,
          power](const Tensor& step) { return pow(1 - minimum(step / steps, 1), power) * range + end_rate; };
}

Schedule exponential_decay(double rate, double decay_rate, std::int64_t decay_steps, bool is_stair) {
  if (!(decay_rate > 0)) fail("exponential_decay: the decay rate must be positive, got {}", decay_rate);
  return [rate = checked_rate(rate), decay_rate, steps = checked_steps(decay_steps),
          is_stair](const Tensor& step) {
    return pow(decay_rate, is_stair ? floor(step / steps) : step / steps) * rate;
  };
}

Schedule with_warmup(Schedule schedule, std::int64_t warmup_steps) {
  return [schedule = std::move(schedule), steps = checked_steps(warmup_steps)](const Tensor& step) {
    return schedule(step) * minimum((step + 1) / steps, 1);
  };
}

}  // namespace engine::optim
