#include <cmath>

#include "core/fail.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "engine/train/optimizer.hpp"
#include "train/when.hpp"

namespace engine::optim {

using namespace detail;

namespace {

double checked_momentum(double momentum) {
  if (!(momentum >= 0) || !std::isfinite(momentum))
    fail("the momentum must be finite and not negative, got {}", momentum);
  return momentum;
}

double checked_eps(double eps) {
  if (!(eps > 0)) fail("eps must be positive, got {}", eps);
  return eps;
}

template <class Options>
const Options& checked_adam(const Options& options) {
  for (const double beta : {options.beta1, options.beta2}) {
    if (!(beta >= 0 && beta < 1)) fail("beta1 and beta2 must be in [0, 1), got {}", beta);
  }
  checked_eps(options.eps);
  return options;
}

Tensor assigned(const Parameter& state, const Tensor& value) {
  assign(state, value);
  return value;
}

/// Moves the averages of the gradient and its square, and returns `m / (sqrt(v) + eps)`.
template <class Options>
Tensor adam_direction(const Parameter& m, const Parameter& v, const Tensor& gradient, const Options& options,
                      const TensorLike& eps) {
  const Tensor mean = assigned(m, m * options.beta1 + gradient * (1 - options.beta1));
  const Tensor mean_square = assigned(v, v * options.beta2 + square(gradient) * (1 - options.beta2));
  return mean / (sqrt(mean_square) + eps);
}

Tensor decayed(const Tensor& weight, const Tensor& rate, double decay) {
  return decay == 0 ? weight : weight * (1 - rate * decay);
}

}  // namespace

SGD::SGD(const ParameterGroups& parameters, const LearningRate& rate, const SgdOptions& options)
    : Optimizer(parameters, rate, {options.weight_decay, options.loss_scale, options.skip_unused, true}),
      options_(options) {
  if (!(options.dampening >= 0)) fail("the dampening cannot be negative, got {}", options.dampening);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0))
    fail("Nesterov needs a momentum above 0 and no dampening");
  if (checked_momentum(options.momentum) == 0) return;
  accum_ = add_state("accum");
  stat_ = add_state("stat", 1);
}

Tensor SGD::update(const Update& at) {
  if (options_.momentum == 0) return at.weight - at.gradient * at.rate;
  // MindSpore keeps "this is the first step" in a tensor of the weight's shape.
  const Tensor is_first = any(slice(flatten(stat_[at.index]), 0, 0, 1));
  const Tensor share = where(is_first, 1, TensorLike(1 - options_.dampening).as(at.gradient.dtype()));
  when(is_first, [&] { assign(stat_[at.index], 0); });
  const Tensor velocity =
      assigned(accum_[at.index], accum_[at.index] * options_.momentum + at.gradient * share);
  return at.weight - (options_.nesterov ? at.gradient + velocity * options_.momentum : velocity) * at.rate;
}

Momentum::Momentum(const ParameterGroups& parameters, const LearningRate& rate, double momentum,
                   const MomentumOptions& options)
    : Optimizer(parameters, rate, {options.weight_decay, options.loss_scale, options.skip_unused}),
      use_nesterov_(options.use_nesterov),
      momentum_(parameter("momentum", Tensor::scalar(static_cast<float>(checked_momentum(momentum))), false)),
      moments_(add_state("moments")) {}

Tensor Momentum::update(const Update& at) {
  const Tensor velocity = assigned(moments_[at.index], moments_[at.index] * momentum_ + at.gradient);
  return at.weight - (use_nesterov_ ? at.gradient + velocity * momentum_ : velocity) * at.rate;
}

Adam::Adam(const ParameterGroups& parameters, const LearningRate& rate, const AdamOptions& options)
    : Optimizer(parameters, rate, {options.weight_decay, options.loss_scale, options.skip_unused}),
      options_(checked_adam(options)),
      m_(add_state("moment1")),
      v_(add_state("moment2")),
      beta1_power_(parameter("beta1_power", Tensor::from({1.0F}), false)),
      beta2_power_(parameter("beta2_power", Tensor::from({1.0F}), false)) {}

void Adam::begin_step() {
  assign(beta1_power_, beta1_power_ * options_.beta1);
  assign(beta2_power_, beta2_power_ * options_.beta2);
}

Tensor Adam::update(const Update& at) {
  const Tensor rate = reshape(at.rate * sqrt(1 - beta2_power_) / (1 - beta1_power_), {});
  return at.weight - adam_direction(m_[at.index], v_[at.index], at.gradient, options_, options_.eps) * rate;
}

AdamWeightDecay::AdamWeightDecay(const ParameterGroups& parameters, const LearningRate& rate,
                                 const AdamWeightDecayOptions& options)
    : Optimizer(parameters, rate,
                {.weight_decay = options.weight_decay,
                 .skip_unused = options.skip_unused,
                 .decouples_decay = true}),
      options_(checked_adam(options)),
      m_(add_state("adam_m")),
      v_(add_state("adam_v")) {}

Tensor AdamWeightDecay::update(const Update& at) {
  const Tensor direction = adam_direction(m_[at.index], v_[at.index], at.gradient, options_, options_.eps);
  return decayed(at.weight, at.rate, at.weight_decay) - direction * at.rate;
}

AdamW::AdamW(const ParameterGroups& parameters, const LearningRate& rate, const AdamWOptions& options)
    : Optimizer(parameters, rate,
                {.weight_decay = options.weight_decay,
                 .skip_unused = options.skip_unused,
                 .decays_all = true,
                 .decouples_decay = true}),
      options_(checked_adam(options)),
      m_(add_state("exp_avg")),
      v_(add_state("exp_avg_sq")),
      steps_(options.skip_unused ? add_state("step", 0, Shape()) : Parameters()) {}

Tensor AdamW::update(const Update& at) {
  const Tensor count =
      steps_.empty() ? reshape(global_step(), {}) + 1 : assigned(steps_[at.index], steps_[at.index] + 1);
  // Both corrections move into scalars, computed in float64 since 1 - beta2^t cancels.
  const Tensor step = cast(count, DType::float64);
  const Tensor root = sqrt(1 - pow(options_.beta2, step));
  const Tensor rate = cast(at.rate * root / (1 - pow(options_.beta1, step)), at.weight.dtype());
  const Tensor direction = adam_direction(m_[at.index], v_[at.index], at.gradient, options_,
                                          cast(root * options_.eps, at.weight.dtype()));
  return decayed(at.weight, at.rate, at.weight_decay) - direction * rate;
}

RMSProp::RMSProp(const ParameterGroups& parameters, const LearningRate& rate, const RmsPropOptions& options)
    : Optimizer(parameters, rate, {options.weight_decay, 1, options.skip_unused, true}),
      options_(options),
      squares_(add_state("square_avg")),
      means_(options.centered ? add_state("grad_avg") : Parameters()),
      velocities_(checked_momentum(options.momentum) > 0 ? add_state("momentum_buffer") : Parameters()) {
  checked_eps(options.eps);
  if (!(options.alpha >= 0 && options.alpha < 1)) fail("alpha must be in [0, 1), got {}", options.alpha);
}

Tensor RMSProp::update(const Update& at) {
  const auto averaged = [&](const Parameters& state, const Tensor& term) {
    return assigned(state[at.index], state[at.index] * options_.alpha + term * (1 - options_.alpha));
  };
  Tensor spread = averaged(squares_, square(at.gradient));
  // Rounding could make the difference negative.
  if (options_.centered) spread = maximum(spread - square(averaged(means_, at.gradient)), 0);
  Tensor direction = at.gradient / (sqrt(spread) + options_.eps);
  if (!velocities_.empty())
    direction = assigned(velocities_[at.index], velocities_[at.index] * options_.momentum + direction);
  return at.weight - direction * at.rate;
}

Adagrad::Adagrad(const ParameterGroups& parameters, const LearningRate& rate, const AdagradOptions& options)
    : Optimizer(parameters, rate, {options.weight_decay, 1, options.skip_unused, true}),
      eps_(checked_eps(options.eps)),
      sums_(add_state("sum", options.initial_accumulator_value)) {
  if (!(options.initial_accumulator_value >= 0))
    fail("initial_accumulator_value cannot be negative, got {}", options.initial_accumulator_value);
}

Tensor Adagrad::update(const Update& at) {
  const Tensor total = assigned(sums_[at.index], sums_[at.index] + square(at.gradient));
  return at.weight - at.gradient / (sqrt(total) + eps_) * at.rate;
}

}  // namespace engine::optim
