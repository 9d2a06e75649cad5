#include "train/stepper.hpp"

#include <cmath>

#include "autodiff/gradient_sum.hpp"
#include "autodiff/pullback.hpp"
#include "dist/gradient_sums.hpp"
#include "dist/residence.hpp"
#include "engine/nn/init.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "nn/cell_state.hpp"
#include "ops/families.hpp"
#include "trace/function_access.hpp"
#include "train/process_group.hpp"
#include "train/trained_weights.hpp"
#include "train/when.hpp"

namespace engine::detail {

struct Stepper::Gradients : WeightGradients {
  Tensor is_used(std::size_t i) const { return used.empty() ? Tensor() : used[i]; }

  /// The sum of the scalars that `term` gives for those that are used, and so the same on all ranks.
  Tensor total(const std::function<Tensor(const Tensor&)>& term) const {
    Tensor shared = Tensor::scalar(0.0F);
    Tensor own = shared;
    for (std::size_t i = 0; i < values.size(); ++i) {
      Tensor& so_far = i < is_own.size() && is_own[i] ? own : shared;
      so_far = computed_if(
          is_used(i), [&] { return so_far + cast(term(widened(values[i])), DType::float32); }, so_far);
    }
    return std::ranges::count(is_own, true) == 0 ? shared : shared + dist::all_reduce(own);
  }

  /// Grouped by the rank that their weight was placed on, so that a total of each needs no transfer.
  std::map<std::int64_t, Gradients> by_owner(const Parameters& weights) const {
    std::map<std::int64_t, Gradients> groups;
    for (std::size_t i = 0; i < values.size(); ++i) {
      Gradients& group = groups[layout_of(weights[i]).value_or(Layout()).owner];
      group.values.push_back(values[i]);
      if (!used.empty()) group.used.push_back(used[i]);
      if (!is_own.empty()) group.is_own.push_back(is_own[i]);
    }
    return groups;
  }

  std::vector<bool> is_own{};  // whether it differs from rank to rank
};

Stepper::Stepper(nn::Cell& step, const Held<nn::Cell>& network, const Held<optim::Optimizer>& optimizer,
                 std::optional<train::LossScaleManager> scale, train::StepOptions options, double sens)
    : network_(*network),
      optimizer_(*optimizer),
      sens_(sens),
      scale_(std::move(scale)),
      options_(std::move(options)) {
  if (!std::isfinite(sens)) fail("sens must be finite, got {}", sens);
  if (options_.accumulation_steps < 1 || options_.accumulation_steps > INT32_MAX)
    fail("accumulation_steps must be at least 1, and fit in 32 bits; got {}", options_.accumulation_steps);
  if (options_.clip_norm && !(*options_.clip_norm > 0))
    fail("clip_norm must be positive, got {}", *options_.clip_norm);
  if (scale_ && !scale_->drops_overflow_update() &&
      static_cast<float>(optimizer_.loss_scale()) != scale_->scale().item<float>())
    fail("without drop_overflow_update the optimizer's loss_scale must be {}, got {}",
         scale_->scale().item<float>(), optimizer_.loss_scale());

  if (options_.accumulation_steps > 1) {
    calls_ = Parameter(Tensor::scalar(std::int32_t{0}), "accumulation_step", false);
    is_last_call_ = Parameter(Tensor::scalar(false), {}, false);
    for (const Parameter& weight : optimizer_.parameters()) {
      sums_.emplace_back(init::zeros(), weight.shape(), promote(weight.dtype(), DType::float32),
                         "accumulated." + weight.name(), false);
      if (is_layerwise(weight)) dist::set_layerwise_parallel(sums_.back());
      if (optimizer_.skips_unused())
        used_.emplace_back(Tensor::scalar(false), "accumulated_use." + weight.name(), false);
    }
  }
  CellAccess::add_child(step, "network", network);
  CellAccess::add_child(step, "optimizer", optimizer);
  for (const Parameter& each : state()) CellAccess::add_parameter(step, each);
  inherit_jit_config(step, network_);
  step.set_compiled();
}

Parameters Stepper::state() const {
  Parameters all = scale_ ? scale_->state() : Parameters();
  if (accumulates()) all.push_back(calls_);
  for (const Parameters* part : {&sums_, &used_}) all.insert(all.end(), part->begin(), part->end());
  return all;
}

void Stepper::update_in_next_call() const {
  if (accumulates()) assign(is_last_call_, true);
}

std::tuple<Tensor, Tensor, Tensor> Stepper::run(const Values& inputs,
                                                const std::function<Tensor(const Tensor&)>& weight_of) const {
  const ProcessGroup ranks(network_);
  if (ranks.is_data_parallel() && !is_compared_) ranks.require_same_model(network_, optimizer_);
  is_compared_ = ranks.is_data_parallel();
  const Device device = optimizer_.parameters()[0].device();
  for (const Parameter& each : state()) each.move_to(device);
  if (accumulates()) is_last_call_.move_to(device);
  Tensor loss;
  const Pullback pullback({}, optimizer_.parameters(), [&](const Tensors&) {
    const Tensors outputs = tensors_in(network_.invoke(inputs));
    if (outputs.empty() || !is_floating(outputs[0].dtype()))
      fail<TypeError>("the network must return a floating loss");
    return Tensors{loss = outputs[0]};
  });
  check_trained_weights(loss, network_, optimizer_.parameters());

  const ExactScope exact;
  const Tensor scale =
      scale_ ? scale_->scale() * 1 : TensorLike(sens_).as(promote(loss.dtype(), DType::float32));  // a copy
  // The mean is taken first, so that half floats overflow where those of one rank with the whole batch would.
  Tensor seed = ranks.is_data_parallel() && ranks.options().gradients_mean ? scale / ranks.size() : scale;
  if (weight_of) seed = seed * weight_of(loss);
  const Pullback::Gradients found = pullback({broadcast_to(seed, loss.shape())}, optimizer_.skips_unused());
  Gradients gradients{{found.weights, found.used}};
  if (ranks.is_data_parallel()) {
    gradients = {summed_over_ranks(optimizer_.parameters(), gradients)};
    for (const Parameter& weight : optimizer_.parameters()) gradients.is_own.push_back(is_layerwise(weight));
  }
  return {loss, accumulates() ? accumulate(gradients, scale) : update(gradients, scale, {}), scale};
}

Tensor Stepper::accumulate(const Gradients& gradients, const Tensor& scale) const {
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    when(gradients.is_used(i), [&] {
      assign(sums_[i], sums_[i] + gradients.values[i]);
      if (!used_.empty()) assign(used_[i], true);
    });
  }
  const Tensor calls = calls_ + 1;
  const Tensor is_due = logical_or(calls >= options_.accumulation_steps, is_last_call_);
  assign(calls_, where(is_due, 0, calls));
  assign(is_last_call_, false);
  const auto finish = [&] {
    const Gradients all{{{sums_.begin(), sums_.end()}, {used_.begin(), used_.end()}}, gradients.is_own};
    Tensor overflow = update(all, scale, 1 / cast(calls, DType::float32));
    for (std::size_t i = 0; i < sums_.size(); ++i) when(all.is_used(i), [&] { assign(sums_[i], 0); });
    for (const Parameter& flag : used_) assign(flag, false);
    return overflow;
  };
  return computed_if(is_due, finish, Tensor::scalar(false));
}

/// Returns whether the gradients overflowed. `share`, if it is defined, makes accumulated ones a mean.
Tensor Stepper::update(const Gradients& gradients, const Tensor& scale, const Tensor& share) const {
  const bool unscales = scale_ && scale_->drops_overflow_update();
  const Tensor factor = !unscales ? share : share.defined() ? share / scale : 1 / scale;
  if (scale_ ? !unscales : !accumulates()) {
    optimize(gradients, factor);
    return Tensor::scalar(false);
  }
  // Zero times anything finite is zero, so this sum cannot overflow by itself.
  Tensor overflow = is_nan(gradients.total([](const Tensor& gradient) { return sum(gradient * 0); }));
  if (scale_) scale_->update(overflow);
  when(logical_not(overflow), [&] { optimize(gradients, factor); });
  return overflow;
}

/// Unscaling and clipping become one factor, which costs the update no further pass over the gradients.
void Stepper::optimize(Gradients gradients, Tensor factor) const {
  const double own_scale = optimizer_.loss_scale();  // which the optimizer divides by later
  const auto unscaled = [&](const Tensor& gradient) {
    if (!factor.defined() && own_scale == 1) return gradient;
    return gradient * ((factor.defined() ? factor : Tensor::scalar(1.0F)) / own_scale);
  };
  if (options_.transform_gradients) {
    for (std::size_t i = 0; i < gradients.values.size(); ++i)
      gradients.values[i] =
          unscaled(widened(Contribution{gradients.values[i], gradients.is_used(i)}.or_zeros()));
    const std::size_t count = gradients.values.size();
    gradients.values = options_.transform_gradients(gradients.values);
    if (gradients.values.size() != count)
      fail("transform_gradients returned {} gradients for {}", gradients.values.size(), count);
    factor = TensorLike(own_scale).as(DType::float32);
  }

  const auto squared_norm = [&](const Gradients& some) {
    return some.total(
        [&](const Tensor& each) { return apply_one(builtin(op::sum_of_squares), {unscaled(each)}); });
  };
  const bool refuses = !scale_ && !accumulates();  // it has no way to report a skipped update
  const auto require_finite = [](const Tensor& norm) {
    ensure(
        is_finite(norm),
        "the gradients' norm is not finite, so the step changed no weight; look for NaN in the data, lower "
        "the learning rate, or use a loss scale, which skips such steps");
  };
  if (const std::optional<double> limit = options_.clip_norm) {
    const Tensor norm = sqrt(squared_norm(gradients));
    if (refuses) require_finite(norm);
    const Tensor shrink = *limit / where(norm >= *limit, norm, *limit);
    factor = factor.defined() ? factor * shrink : shrink;
  } else if (refuses && !gradients.used.empty() && std::ranges::count(gradients.is_own, true) == 0) {
    // A total would be handed on through the branch of each unused weight.
    for (std::size_t i = 0; i < gradients.values.size(); ++i)
      when(gradients.used[i], [&] { require_finite(squared_norm({{{gradients.values[i]}, {}}})); });
  } else if (refuses) {
    for (const auto& [owner, some] : gradients.by_owner(optimizer_.parameters()))
      require_finite(squared_norm(some));
  }
  optimizer_(gradients.values, gradients.used, factor);
}

}  // namespace engine::detail
