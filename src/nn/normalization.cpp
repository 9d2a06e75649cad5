#include "engine/nn/normalization.hpp"

#include "core/variable.hpp"
#include "dist/annotations.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/normalization.hpp"
#include "engine/ops/reduction.hpp"
#include "nn/cell_state.hpp"
#include "nn/layer_support.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/joint_moments.hpp"
#include "ops/layout.hpp"
#include "trace/mode.hpp"

namespace engine::nn {

using namespace detail;

namespace {

double checked_epsilon(double epsilon) {
  if (!(epsilon >= 0)) fail("a normalisation's epsilon cannot be negative, got {}", epsilon);
  return epsilon;
}

void require_channels(std::string_view layer, const Tensor& x, const Tensor& gamma) {
  if (x.rank() < 2 || differ(x.dim(1), gamma.dim(0)))
    fail("{}: expected [batch, {}, ...], got {}", layer, gamma.dim(0), x.type());
}

void require_last_axes(std::string_view layer, const Tensor& x, const Tensor& gamma) {
  const Shape& last = gamma.shape();
  if (x.rank() < last.size() ||
      !std::equal(last.begin(), last.end(), x.shape().end() - last.size(), std::not_fn(differ)))
    fail("{}: the last axes must be {}, got {}", layer, last, x.type());
}

}  // namespace

BatchNorm::BatchNorm(std::int64_t num_features, const BatchNormOptions& options) : options_(options) {
  require_positive("BatchNorm", {num_features});
  checked_epsilon(options.eps);
  if (!(options.momentum >= 0 && options.momentum <= 1))
    fail("BatchNorm: the momentum must be in [0, 1], got {}", options.momentum);
  const auto add = [&](const std::string& name, double value, bool trains) {
    return parameter(name, Parameter(init::constant(value), {num_features}, DType::float32, {}, trains));
  };
  gamma = add("gamma", 1, options.affine);
  beta = add("beta", 0, options.affine);
  moving_mean = add("moving_mean", 0, false);
  moving_variance = add("moving_variance", 1, false);
}

Tensor BatchNorm::construct(const Tensor& x) const {
  require_channels("BatchNorm", x, gamma);
  if (flags().contains(skipped_flag)) return x;
  if (!training() || is_frozen(moving_mean))
    return batch_norm(x, gamma, beta, moving_mean, moving_variance, options_.eps);

  Moments batch = channel_moments(x);
  if (x.shape().count() == 0) return batch_norm(x, gamma, beta, batch.mean, batch.variance, options_.eps);
  Tensor count;
  {
    const ExactScope exact;
    Ints axes = order_with_last(x.rank(), {});
    axes.erase(1);
    count = count_along(x, axes);
    // A sharded graph's batch is that of all ranks already.
    const ParallelContext* context = parallel_context();
    if (options_.sync && (context == nullptr || !context->is_sharded())) {
      const dist::Group all = dist::Group().labelled(fmt::format("the statistics beside '{}'", gamma.name()));
      if (context != nullptr && context->has_rows.defined()) count = count * context->has_rows;
      batch = joint_moments(batch, count, all);
      count = dist::all_reduce(count, dist::Reduce::sum, all);
    }
  }
  // First, so that a backend can take it in one kernel with the statistics.
  Tensor y = batch_norm(x, gamma, beta, batch.mean, batch.variance, options_.eps);
  const ExactScope exact;
  const double kept = options_.momentum;
  // A step that overflows is skipped or refused only after this, and must leave no trace.
  const auto follow = [&](const Parameter& moving, const Tensor& share) {
    const Tensor next = moving * kept + share;
    assign(moving, where(is_finite(next), next, moving));
  };
  follow(moving_mean, stop_gradient(batch.mean) * (1 - kept));
  follow(moving_variance, stop_gradient(batch.variance) * (count / maximum(count - 1, 1) * (1 - kept)));
  return y;
}

LayerNorm::LayerNorm(const Shape& normalized_shape, double epsilon) : epsilon_(checked_epsilon(epsilon)) {
  if (normalized_shape.empty()) fail("LayerNorm: the normalised shape needs an axis");
  require_positive("LayerNorm", normalized_shape.sizes());
  gamma = parameter("gamma", init::ones(), normalized_shape);
  beta = parameter("beta", init::zeros(), normalized_shape);
}

Tensor LayerNorm::construct(const Tensor& x) const {
  require_last_axes("LayerNorm", x, gamma);
  return layer_norm(x, gamma, beta, -std::ssize(gamma.shape()), epsilon_);
}

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels, double eps)
    : groups_(num_groups), epsilon_(checked_epsilon(eps)) {
  require_positive("GroupNorm", {num_groups, num_channels});
  if (num_channels % num_groups != 0)
    fail("GroupNorm: {} groups do not divide {} channels", num_groups, num_channels);
  gamma = parameter("gamma", init::ones(), {num_channels});
  beta = parameter("beta", init::zeros(), {num_channels});
}

Tensor GroupNorm::construct(const Tensor& x) const {
  require_channels("GroupNorm", x, gamma);
  return group_norm(x, groups_, gamma, beta, epsilon_);
}

InstanceNorm::InstanceNorm(std::int64_t num_features, const InstanceNormOptions& options)
    : channels_(num_features), epsilon_(checked_epsilon(options.eps)) {
  require_positive("InstanceNorm", {num_features});
  if (!options.affine) return;
  gamma = parameter("gamma", init::ones(), {num_features});
  beta = parameter("beta", init::zeros(), {num_features});
}

Tensor InstanceNorm::construct(const Tensor& x) const {
  if (x.rank() < 3 || differ(x.dim(1), channels_))
    fail("InstanceNorm: expected [batch, {}, spatial...], got {}", channels_, x.type());
  return group_norm(x, channels_, gamma, beta, epsilon_);
}

RMSNorm::RMSNorm(std::int64_t size, double epsilon) : epsilon_(checked_epsilon(epsilon)) {
  require_positive("RMSNorm", {size});
  gamma = parameter("gamma", init::ones(), {size});
}

Tensor RMSNorm::construct(const Tensor& x) const {
  require_last_axes("RMSNorm", x, gamma);
  const ExactScope exact;  // squares overflow half floats
  const Tensor wide = widened(x);
  return cast(wide * (1 / sqrt(mean(square(wide), {-1}, true) + epsilon_)) * gamma, x.dtype());
}

}  // namespace engine::nn
