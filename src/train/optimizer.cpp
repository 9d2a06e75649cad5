// What all optimizers share: groups, rates, decay, and which parameters a step touches.
#include "engine/train/optimizer.hpp"

#include <cmath>

#include "dist/residence.hpp"
#include "engine/nn/init.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "nn/cell_state.hpp"
#include "ops/families.hpp"
#include "trace/variables.hpp"
#include "train/when.hpp"

namespace engine::optim {

using namespace detail;

namespace {

double checked_decay(double decay) {
  if (!(decay >= 0) || !std::isfinite(decay))
    fail("the weight decay must be finite and not negative, got {}", decay);
  return decay;
}

bool is_normalization_weight(const Parameter& weight) {
  return weight.name().find("beta") != std::string::npos || weight.name().find("gamma") != std::string::npos;
}

/// The master counts only where it rounds to the weight, which anyone may have assigned to since.
Tensor precise_value(const Parameter& weight, const Parameter& master) {
  return master.defined() ? where(cast(master, weight.dtype()) == weight, master, widened(weight))
                          : Tensor(weight);
}

}  // namespace

Optimizer::Optimizer(const ParameterGroups& groups, const LearningRate& rate, const Settings& settings)
    : CellOf({.auto_prefix = false}), settings_(settings) {
  if (!(settings.loss_scale > 0) || !std::isfinite(settings.loss_scale))
    fail("the loss scale must be positive, got {}", settings.loss_scale);
  global_step_ = parameter("global_step", Tensor::from<std::int32_t>({0}), false);
  for (const ParameterGroup& group : groups.groups) {
    const auto& content = (group.learning_rate ? *group.learning_rate : rate).content_;
    if (const auto* value = std::get_if<double>(&content)) {
      const std::string name =
          groups.is_grouped ? fmt::format("learning_rate_group_{}", rates_.size()) : "learning_rate";
      rates_.push_back({parameter(name, Tensor::scalar(static_cast<float>(*value)), false), {}});
    } else {
      rates_.push_back({{}, std::get<Schedule>(content)});
    }
    const double decay = checked_decay(group.weight_decay.value_or(settings.weight_decay));
    for (const Parameter& weight : group.params) {
      if (!is_floating(weight.dtype()))
        fail<TypeError>("only floating parameters can be trained, but '{}' is {}", weight.name(),
                        weight.type());
      if (weight.name().empty()) weight.set_name(fmt::format("parameter{}", weights_.size()));
      const bool decays = groups.is_grouped || settings.decays_all || !is_normalization_weight(weight);
      weights_.push_back(weight);
      members_.push_back({rates_.size() - 1, decays ? decay : 0});
    }
  }
  if (weights_.empty()) fail("the optimizer has no parameters to train");
  with_context([&] { uniquely_named(weights_); }, [] { return "an optimizer takes each parameter once"; });
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    if (promote(weights_[i].dtype(), DType::float32) != weights_[i].dtype())
      members_[i].master = add_state_for(weights_[i], "master", 0, weights_[i].shape());
  }
}

Parameter Optimizer::add_state_for(const Parameter& weight, const std::string& prefix, double initial,
                                   const Shape& shape) {
  const NoInitParameters lazily;  // a rank may need only a piece of it
  const DType dtype = promote(weight.dtype(), DType::float32);
  const Parameter state(init::from(TensorLike(initial).as(dtype)), shape, dtype, {}, false);
  residence_of(state).weight = weight;
  return parameter(prefix + '.' + weight.name(), state);
}

Parameters Optimizer::add_state(const std::string& prefix, double initial,
                                const std::optional<Shape>& shape) {
  Parameters state;
  for (const Parameter& weight : weights_)
    state.push_back(add_state_for(weight, prefix, initial, shape.value_or(weight.shape())));
  return state;
}

const Optimizer::Rate& Optimizer::rate_of(std::size_t group) const {
  if (group >= rates_.size()) fail<IndexError>("there is no group {} among {}", group, rates_.size());
  return rates_[group];
}

Tensor Optimizer::current_rate(std::size_t group) const {
  const Rate& rate = rate_of(group);
  if (rate.value.defined()) return barrier(rate.value);
  return cast(reshape(rate.schedule(cast(reshape(global_step_, {}), DType::float64)), {}), DType::float32);
}

double Optimizer::learning_rate(std::size_t group) const {
  const RecorderScope eager(nullptr);
  return current_rate(group).item<double>();
}

void Optimizer::set_learning_rate(double rate, std::size_t group) const {
  if (!rate_of(group).value.defined()) fail("the learning rate is a list or a schedule, so it cannot be set");
  assign(rate_of(group).value, std::get<double>(LearningRate(rate).content_));
}

void Optimizer::construct(const Tensors& gradients, const Tensors& used, const Tensor& factor) {
  const ExactScope exact;
  if (gradients.size() != weights_.size() || (!used.empty() && used.size() != weights_.size()))
    fail("the optimizer has {} parameters, but got {} gradients and {} flags", weights_.size(),
         gradients.size(), used.size());
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    if (gradients[i].shape() != weights_[i].shape())
      fail("the gradient of '{}' must have the shape {}, got {}", weights_[i].name(), weights_[i].shape(),
           gradients[i].type());
  }
  for (const Parameter& state : get_parameters()) {
    const Tensor& weight = residence_of(state).weight;
    state.move_to((weight.defined() ? weight : weights_[0]).device());
  }
  Tensors rates;
  for (std::size_t group = 0; group < rates_.size(); ++group) rates.push_back(current_rate(group));
  const Tensor multiplier = settings_.loss_scale == 1
                                ? factor
                                : (factor.defined() ? factor : Tensor::scalar(1.0F)) / settings_.loss_scale;

  begin_step();
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    if (!weights_[i].requires_grad()) continue;
    when(settings_.skip_unused && !used.empty() ? used[i] : Tensor(), [&] {
      const Parameter& master = members_[i].master;
      // Without the barrier, the product that gives the gradient would be fused into the update and so put
      // off until now, keeping its operands alive.
      Update at{i, precise_value(weights_[i], master), widened(barrier(gradients[i])),
                rates[members_[i].group], members_[i].weight_decay};
      if (multiplier.defined()) at.gradient = at.gradient * multiplier;
      if (!settings_.decouples_decay && at.weight_decay != 0)
        at.gradient = at.gradient + at.weight * at.weight_decay;
      const Tensor next = update(at);
      if (master.defined()) assign(master, next);
      assign(weights_[i], next);
    });
  }
  assign(global_step_, global_step_ + 1);
}

}  // namespace engine::optim
