#include "engine/ops/normalization.hpp"

#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ir/inference.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/layout.hpp"
#include "ops/shaping.hpp"
#include "ops/splitting.hpp"

namespace engine {
namespace detail {
namespace {

/// The parameters may be wider than x, as they are under mixed precision.
DTypes normalized_dtype(const OpCall& call) {
  for (const TensorType& input : call.inputs) common_dtype({&input, 1}, Accepts::floats);
  return {call.dtype()};
}

Shapes batch_norm_shape(const OpCall& call) {
  if (call.shape().size() < 2) fail("the input must be [batch, channels, ...]");
  for (const TensorType& parameter : call.inputs.subspan(1)) {
    if (parameter.shape.size() != 1 || differ(parameter.shape[0], call.shape()[1])) {
      fail("gamma, beta, mean and variance must have shape [{}]", call.shape()[1]);
    }
  }
  return same_shape(call);
}

Tensor per_channel(const Tensor& values, const Tensor& x) {
  Shape shape(x.rank() - 1, 1);
  shape[0] = x.dim(1);
  return reshape(widened(values), shape);
}

Ints all_but_channels(const Tensor& x) {
  Ints axes = order_with_last(x.rank(), {});
  axes.erase(1);
  return axes;
}

Tensors batch_norm_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& x = inputs[0];
  const Tensor scale = inputs[1] / sqrt(widened(inputs[4]) + attributes.get(attr::epsilon));
  const Tensor scaled = (widened(x) - per_channel(inputs[3], x)) * per_channel(scale, x);
  return {cast(scaled + per_channel(inputs[2], x), x.dtype())};
}

Tensors batch_norm_gradient(G g) {
  const Tensor variance = widened(g.x(4)) + g.attribute(attr::epsilon);
  const Tensor deviation = sqrt(variance);
  const Tensor scale = g.x(1) / deviation;
  const Tensor dx = g.wanted[0] ? g.dy() * per_channel(scale, g.x()) : Tensor();
  if (std::none_of(g.wanted.begin() + 1, g.wanted.end(), std::identity())) return {dx};
  const Tensors sums = engine::apply(builtin(op::channel_sums), Tensors{g.dy(), g.x(), g.x(3)});
  return {dx, sums[1] / deviation, sums[0], -sums[0] * scale, sums[1] * scale / variance * -0.5};
}

/// Statistics of half floats are float32.
template <std::size_t Count>
DTypes widened_dtypes(const OpCall& call) {
  DType dtype = DType::float32;
  for (const TensorType& input : call.inputs)
    dtype = promote(dtype, common_dtype({&input, 1}, Accepts::floats));
  return DTypes(Count, dtype);
}

Shapes two_per_channel(const OpCall& call) {
  if (call.shape().size() < 2) fail("the input must be [batch, channels, ...]");
  return Shapes(2, Shape{call.shape()[1]});
}

Tensors moments_by_parts(const Tensors& inputs, const Attributes& /*attributes*/) {
  const Tensor x = widened(inputs[0]);
  const Tensor centre = mean(x, all_but_channels(x));
  return {centre, mean(square(x - per_channel(centre, x)), all_but_channels(x))};
}

Shapes two_per_image_and_channel(const OpCall& call) {
  if (call.shape().size() < 3) fail("the input must be [batch, channels, spatial...]");
  return Shapes(2, Shape{call.shape()[0], call.shape()[1]});
}

Tensors image_moments_by_parts(const Tensors& inputs, const Attributes& /*attributes*/) {
  const Tensor x = widened(inputs[0]);
  Ints axes = all_but_channels(x);
  axes.erase(0);
  return {mean(x, axes), mean(square(x - mean(x, axes, true)), axes)};
}

Tensors rms_norm_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const Tensor x = widened(inputs[0]);
  return {cast(x / sqrt(mean(square(x), {-1}, true) + attributes.get(attr::epsilon)), inputs[0].dtype())};
}

Tensor rms_norm_gradient(G g) {
  const Tensor y = widened(g.y());
  const Tensor dy = widened(g.dy());
  return (dy - y * mean(dy * y, {-1}, true)) /
         sqrt(mean(square(widened(g.x())), {-1}, true) + g.attribute(attr::epsilon));
}

/// It adds the negated mean: x - mean would be shared with the forward pass, and so be stored.
Tensor moments_gradient(G g) {
  const Tensor& x = g.x();
  const bool is_per_image = g.y().rank() == 2;
  const auto spread = [&](const Tensor& values) {
    return is_per_image ? aligned_at(values, x, 0) : per_channel(values, x);
  };
  Ints axes = all_but_channels(x);
  if (is_per_image) axes.erase(0);
  const Tensor count = count_along(x, axes);
  return (x + spread(-g.y())) * spread(g.output_gradients[1] * 2 / count) +
         spread(g.output_gradients[0] / count);
}

void require_same_shape(const Shape& x, const Shape& dy) {
  if (!std::ranges::equal(x, dy, std::not_fn(differ))) fail("x and dy must have one shape");
}

Shapes channel_sums_shape(const OpCall& call) {
  Shapes shapes = two_per_channel(call);
  require_same_shape(call.shape(1), call.shape(0));
  if (call.shape(2).size() != 1 || differ(call.shape(2)[0], shapes[0][0]))
    fail("the mean must have shape {}", shapes[0]);
  return shapes;
}

Tensors channel_sums_by_parts(const Tensors& inputs, const Attributes& /*attributes*/) {
  const Tensor centred = inputs[1] - per_channel(inputs[2], inputs[1]);
  const Tensor dy = cast(inputs[0], promote(inputs[0].dtype(), centred.dtype()));
  return {sum(dy, all_but_channels(dy)), sum(dy * centred, all_but_channels(dy))};
}

Shapes layer_norm_shape(const OpCall& call) {
  const Shape& shape = call.shape();
  const Shape normalized(shape.begin() + shape.axis(call.attribute(attr::axis)), shape.end());
  require_broadcasts_to(call.shape(1), normalized, "gamma");
  require_broadcasts_to(call.shape(2), normalized, "beta");
  return same_shape(call);
}

/// x with mean 0 and variance 1 over the axes from the attribute "axis" on.
struct Standardized {
  Standardized(const Tensor& given, const Attributes& attributes) {
    const Tensor x = widened(given);
    for (std::size_t axis = x.shape().axis(attributes.get(attr::axis)); axis < x.rank(); ++axis)
      axes.push_back(static_cast<std::int64_t>(axis));
    const Tensor centred = x - average(x);
    deviation = sqrt(average(square(centred)) + attributes.get(attr::epsilon));
    value = centred / deviation;
  }

  Tensor average(const Tensor& x) const { return mean(x, axes, true); }

  Ints axes;
  Tensor deviation;
  Tensor value;
};

Tensors layer_norm_by_parts(const Tensors& inputs, const Attributes& attributes) {
  return {cast(Standardized(inputs[0], attributes).value * inputs[1] + inputs[2], inputs[0].dtype())};
}

Shapes layer_norm_gradient_shape(const OpCall& call) {
  const Shape& shape = call.shape();
  const Shape normalized(shape.begin() + shape.axis(call.attribute(attr::axis)), shape.end());
  require_broadcasts_to(call.shape(1), normalized, "gamma");
  require_same_shape(shape, call.shape(2));
  return {shape, normalized, normalized};
}

Tensors layer_norm_gradient_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const DType dtype = widened_dtypes<1>({types_of(inputs), attributes})[0];
  const Standardized x(cast(inputs[0], dtype), attributes);
  const Tensor dy = cast(inputs[2], dtype);
  const Tensor scaled = dy * inputs[1];
  const Shape normalized(dy.shape().begin() + x.axes[0], dy.shape().end());
  return {(scaled - x.average(scaled) - x.value * x.average(scaled * x.value)) / x.deviation,
          sum_to(dy * x.value, normalized), sum_to(dy, normalized)};
}

}  // namespace

Ops normalization_ops() {
  return {
      {.name = "batch_norm",
       .summary = "normalises channels of x with gamma, beta, mean and variance",
       .inputs = 5,
       .attributes = {defaulted(attr::epsilon, 1e-5)},
       .precision = Precision::high,
       .dtypes = normalized_dtype,
       .shapes = batch_norm_shape,
       .decompose = batch_norm_by_parts,
       .gradient = batch_norm_gradient,
       .batch = batch_as_images<1>,
       .split = split_with_channels},
      {.name = "channel_moments",
       .summary = "the mean and the biased variance of each channel",
       .precision = Precision::unchanged,
       .dtypes = widened_dtypes<2>,
       .shapes = two_per_channel,
       .decompose = moments_by_parts,
       .gradient = per_input({moments_gradient}),
       .split =
           [](const SplitCall& call) {
             return Splitting{split_with_channels(call).labels, Splitting::Combine::moments};
           }},
      {.name = "image_moments",
       .summary = "the mean and the biased variance of each channel of each image",
       .precision = Precision::unchanged,
       .dtypes = widened_dtypes<2>,
       .shapes = two_per_image_and_channel,
       .decompose = image_moments_by_parts,
       .gradient = per_input({moments_gradient}),
       .split = split_images},
      {.name = "rms_norm",
       .summary = "x divided by the root of its mean square along the last axis",
       .attributes = {defaulted(attr::epsilon, 1e-5)},
       .precision = Precision::high,
       .dtypes = normalized_dtype,
       .shapes =
           [](const OpCall& call) {
             call.shape().axis(-1);
             return same_shape(call);
           },
       .decompose = rms_norm_by_parts,
       .gradient = per_input({rms_norm_gradient}),
       .split = [](const SplitCall& call) { return split_rows(call, {}); }},
      {.name = "channel_sums",
       .summary = "the sums of dy and of dy * (x - mean) in each channel",
       .inputs = 3,
       .precision = Precision::unchanged,
       .dtypes = widened_dtypes<2>,
       .shapes = channel_sums_shape,
       .decompose = channel_sums_by_parts,
       .split = split_with_channels},
      {.name = "layer_norm",
       .summary = "normalises the last axes of x, then applies gamma and beta",
       .inputs = 3,
       .attributes = {defaulted(attr::axis, -1), defaulted(attr::epsilon, 1e-5)},
       .precision = Precision::high,
       .dtypes = normalized_dtype,
       .shapes = layer_norm_shape,
       .decompose = layer_norm_by_parts,
       .gradient =
           [](G g) {
             return engine::apply(builtin(op::layer_norm_gradient), Tensors{g.x(), g.x(1), g.dy()},
                                  g.attributes);
           },
       .batch =
           [](const BatchCall& call) {
             return call.batched[1] || call.batched[2] ? Tensors() : batch_along_axis(call);
           },
       .split =
           [](const SplitCall& call) {
             return split_rows(call, {1, 2});
           }},
      {.name = "layer_norm_gradient",
       .summary = "from x, gamma and dy, the gradients of x, gamma and beta",
       .inputs = 3,
       .attributes = {defaulted(attr::axis, -1), defaulted(attr::epsilon, 1e-5)},
       .precision = Precision::unchanged,
       .dtypes = widened_dtypes<3>,
       .shapes = layer_norm_gradient_shape,
       .decompose = layer_norm_gradient_by_parts,
       .split =
           [](const SplitCall& call) {
             return split_rows(call, {1, 4, 5});
           }},
  };
}

}  // namespace detail

using namespace detail;

Tensor batch_norm(const Located<Tensor>& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean,
                  const Tensor& variance, double epsilon) {
  return apply_one(builtin(op::batch_norm), {x, gamma, beta, mean, variance}, {attr::epsilon(epsilon)});
}

Tensor layer_norm(const Located<Tensor>& x, const Tensor& gamma, const Tensor& beta, std::int64_t axis,
                  double epsilon) {
  return apply_one(builtin(op::layer_norm), {x, gamma, beta}, {attr::axis(axis), attr::epsilon(epsilon)});
}

Tensor rms_norm(const Located<Tensor>& x, const Tensor& gamma, double epsilon) {
  const Tensor normalized = apply_one(builtin(op::rms_norm), {x}, {attr::epsilon(epsilon)});
  if (gamma.defined()) require_broadcasts_to(gamma.shape(), x.shape(), "rms_norm: gamma");
  return gamma.defined() ? normalized * gamma : normalized;
}

Moments channel_moments(const Located<Tensor>& x) {
  const Tensors both = engine::apply(builtin(op::channel_moments), std::array<Tensor, 1>{x});
  return {both[0], both[1]};
}

Tensor group_norm(const Located<Tensor>& x, const Dim& groups, const Tensor& gamma, const Tensor& beta,
                  double epsilon) {
  if (x.rank() < 2 || groups == 0 || differ(x.dim(1) / groups * groups, x.dim(1)))
    fail("group_norm: {} does not have channels for {} groups", x.type(), groups);
  const Shape row{x.dim(1) / groups * Shape(x.shape().begin() + 2, x.shape().end()).count()};
  Tensor y = reshape(layer_norm(reshape(x, {x.dim(0), groups, row[0]}), ones(row), zeros(row), -1, epsilon),
                     x.shape());
  if (gamma.defined()) y = y * aligned_at(gamma, x, 1);
  return cast(beta.defined() ? y + aligned_at(beta, x, 1) : y, x.dtype());
}

}  // namespace engine
