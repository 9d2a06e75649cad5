#include "engine/train/step.hpp"

#include <cmath>

#include "autodiff/gradient_sum.hpp"
#include "autodiff/pullback.hpp"
#include "dist/gradient_sums.hpp"
#include "dist/residence.hpp"
#include "engine/nn/init.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "graph/function_access.hpp"
#include "nn/cell_state.hpp"
#include "ops/families.hpp"
#include "train/team.hpp"
#include "train/when.hpp"

namespace engine {
namespace detail {

/// The step that both cells take.
class Stepper {
 public:
  Stepper(nn::Cell& network, optim::Optimizer& optimizer, double sens,
          std::optional<train::LossScaleManager> scale, train::StepOptions options)
      : network_(network),
        optimizer_(optimizer),
        sens_(sens),
        scale_(std::move(scale)),
        options_(std::move(options)) {
    if (!std::isfinite(sens)) fail("sens must be finite, got {}", sens);
    if (options_.accumulation_steps < 1 || options_.accumulation_steps > INT32_MAX)
      fail("accumulation_steps must be at least 1, and fit in 32 bits; got {}", options_.accumulation_steps);
    if (options_.clip_norm && !(*options_.clip_norm > 0))
      fail("clip_norm must be positive, got {}", *options_.clip_norm);
    if (scale_ && !scale_->drops_overflow_update() &&
        static_cast<float>(optimizer.loss_scale()) != scale_->scale().item<float>())
      fail("without drop_overflow_update the optimizer's loss_scale must be {}, got {}",
           scale_->scale().item<float>(), optimizer.loss_scale());
    if (options_.accumulation_steps == 1) return;

    calls_ = Parameter(Tensor::scalar(std::int32_t{0}), "accumulation_step", false);
    for (const Parameter& weight : optimizer.parameters()) {
      sums_.emplace_back(init::zeros(), weight.shape(), promote(weight.dtype(), DType::float32),
                         "accumulated." + weight.name(), false);
      if (is_layerwise(weight)) dist::set_layerwise_parallel(sums_.back());
      if (optimizer.skips_unused())
        used_.emplace_back(Tensor::scalar(false), "accumulated_use." + weight.name(), false);
    }
  }

  Parameters state() const {
    Parameters all = scale_ ? scale_->state() : Parameters();
    if (calls_.defined()) all.push_back(calls_);
    for (const Parameters* part : {&sums_, &used_}) all.insert(all.end(), part->begin(), part->end());
    return all;
  }

  std::tuple<Tensor, Tensor, Tensor> run(const Values& inputs) const {
    const Team team(network_);
    if (team.is_data_parallel() && !is_compared_) team.require_same_model(network_, optimizer_);
    is_compared_ = team.is_data_parallel();
    for (const Parameter& each : state()) each.move_to(optimizer_.parameters()[0].device());
    Tensor loss;
    const Pullback pullback({}, optimizer_.parameters(), [&](const Tensors&) {
      const Tensors outputs = tensors_in(network_.invoke(inputs));
      if (outputs.empty() || !is_floating(outputs[0].dtype()))
        fail<TypeError>("the network must return a floating loss");
      return Tensors{loss = outputs[0]};
    });
    const ExactScope exact;
    const Tensor scale =
        scale_ ? scale_->scale() * 1 : TensorLike(sens_).as(promote(loss.dtype(), DType::float32));  // a copy
    // The mean is taken first, so that half floats overflow where those of one rank with the whole batch
    // would.
    const Tensor seed =
        team.is_data_parallel() && team.options().gradients_mean ? scale / team.size() : scale;
    const Pullback::Gradients found = pullback({broadcast_to(seed, loss.shape())}, optimizer_.skips_unused());
    Gradients gradients{{found.weights, found.used}};
    if (team.is_data_parallel()) {
      gradients = {summed_over_ranks(optimizer_.parameters(), gradients)};
      for (const Parameter& weight : optimizer_.parameters())
        gradients.is_own.push_back(is_layerwise(weight));
    }
    return {loss, calls_.defined() ? accumulate(gradients, scale) : update(gradients, scale), scale};
  }

 private:
  struct Gradients : WeightGradients {
    Tensor is_used(std::size_t i) const { return used.empty() ? Tensor() : used[i]; }

    /// The sum of `term` over the elements of those that are used, and so the same on all ranks.
    Tensor total(const std::function<Tensor(const Tensor&)>& term) const {
      Tensor shared = Tensor::scalar(0.0F);
      Tensor own = shared;
      for (std::size_t i = 0; i < values.size(); ++i) {
        Tensor& so_far = i < is_own.size() && is_own[i] ? own : shared;
        so_far = computed_if(
            is_used(i), [&] { return so_far + cast(sum(term(widened(values[i]))), DType::float32); }, so_far);
      }
      return std::ranges::count(is_own, true) == 0 ? shared : shared + dist::all_reduce(own);
    }

    std::vector<bool> is_own{};  // whether it differs from rank to rank
  };

  Tensor accumulate(const Gradients& gradients, const Tensor& scale) const {
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      when(gradients.is_used(i), [&] {
        assign(sums_[i], sums_[i] + gradients.values[i]);
        if (!used_.empty()) assign(used_[i], true);
      });
    }
    assign(calls_, (calls_ + 1) % options_.accumulation_steps);
    const auto finish = [&] {
      const Gradients all{{{sums_.begin(), sums_.end()}, {used_.begin(), used_.end()}}, gradients.is_own};
      Tensor overflow = update(all, scale);
      for (std::size_t i = 0; i < sums_.size(); ++i) when(all.is_used(i), [&] { assign(sums_[i], 0); });
      for (const Parameter& flag : used_) assign(flag, false);
      return overflow;
    };
    return computed_if(calls_ == 0, finish, Tensor::scalar(false));
  }

  /// Returns whether the gradients overflowed.
  Tensor update(const Gradients& gradients, const Tensor& scale) const {
    const bool unscales = scale_ && scale_->drops_overflow_update();

    const Tensor share =
        TensorLike(1.0 / static_cast<double>(options_.accumulation_steps)).as(DType::float32);
    const Tensor factor = unscales ? share / scale : calls_.defined() ? share : Tensor();
    if (scale_ ? !unscales : !calls_.defined()) {
      optimize(gradients, factor);
      return Tensor::scalar(false);
    }
    // Zero times anything finite is zero, so this sum cannot overflow by itself.
    Tensor overflow = is_nan(gradients.total([](const Tensor& gradient) { return gradient * 0; }));
    if (scale_) scale_->update(overflow);
    when(logical_not(overflow), [&] { optimize(gradients, factor); });
    return overflow;
  }

  /// Unscaling and clipping become one factor, which costs the update no further pass over the gradients.
  void optimize(Gradients gradients, Tensor factor) const {
    const double own_scale = optimizer_.loss_scale();  // which the optimizer divides by later
    const auto unscaled = [&](const Tensor& gradient) {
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
    if (const std::optional<double> limit = options_.clip_norm) {
      const Tensor norm =
          sqrt(gradients.total([&](const Tensor& gradient) { return square(unscaled(gradient)); }));
      const Tensor shrink = *limit / where(norm >= *limit, norm, *limit);
      factor = factor.defined() ? factor * shrink : shrink;
    }
    optimizer_(gradients.values, gradients.used, factor);
  }

  nn::Cell& network_;
  optim::Optimizer& optimizer_;
  double sens_;
  std::optional<train::LossScaleManager> scale_;
  train::StepOptions options_;
  mutable bool is_compared_ = false;  // with the other ranks, which may not trace again when this one does
  Parameter calls_;                   // since the last update
  Parameters sums_;
  Parameters used_;
};

}  // namespace detail

namespace train {

using namespace detail;

WithLossCell::WithLossCell(const Held<Cell>& backbone, const Held<Cell>& loss_fn)
    : CellOf({.auto_prefix = false}),
      backbone_(child("backbone", backbone)),
      loss_fn_(child("loss_fn", loss_fn)) {
  inherit_jit_config(*this, backbone_);
}

Tensor WithLossCell::construct(const Values& inputs_and_label) const {
  if (inputs_and_label.size() < 2)
    fail("a loss function needs the data and then a label, got {} inputs", inputs_and_label.size());
  const Value output = backbone_.invoke({inputs_and_label.begin(), inputs_and_label.end() - 1});
  return loss_fn_.invoke(Value::list(output, inputs_and_label.back()));
}

TrainOneStepCell::TrainOneStepCell(const Held<Cell>& network, const Held<optim::Optimizer>& optimizer,
                                   double sens, const StepOptions& options)
    : CellOf({.auto_prefix = false}),
      stepper_(new Stepper{child("network", network), child("optimizer", optimizer), sens, std::nullopt,
                           options}) {
  for (const Parameter& state : stepper_->state()) parameter(state.name(), state);
  inherit_jit_config(*this, *network);
  set_compiled();
}

Tensor TrainOneStepCell::construct(const Values& inputs) const { return std::get<0>(stepper_->run(inputs)); }

TrainOneStepWithLossScaleCell::TrainOneStepWithLossScaleCell(const Held<Cell>& network,
                                                             const Held<optim::Optimizer>& optimizer,
                                                             const LossScaleManager& scale,
                                                             const StepOptions& options)
    : CellOf({.auto_prefix = false}),
      stepper_(new Stepper{child("network", network), child("optimizer", optimizer), 1, scale, options}) {
  for (const Parameter& state : stepper_->state()) parameter(state.name(), state);
  inherit_jit_config(*this, *network);
  set_compiled();
}

std::tuple<Tensor, Tensor, Tensor> TrainOneStepWithLossScaleCell::construct(const Values& inputs) const {
  return stepper_->run(inputs);
}

}  // namespace train
}  // namespace engine
