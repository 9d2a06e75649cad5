#include "engine/ops/normalization.hpp"

#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/families.hpp"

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

Tensors batch_norm_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& x = inputs[0];
  Shape shape(x.rank() - 1, 1);
  shape[0] = x.dim(1);
  const auto per_channel = [&](const Tensor& parameter) { return reshape(widened(parameter), shape); };
  const Tensor deviation = sqrt(per_channel(inputs[4]) + attributes.get<double>("epsilon"));
  const Tensor scale = per_channel(inputs[1]) / deviation;
  const Tensor scaled = (widened(x) - per_channel(inputs[3])) * scale;
  return {cast(scaled + per_channel(inputs[2]), x.dtype())};
}

Shapes layer_norm_shape(const OpCall& call) {
  const Shape& shape = call.shape();
  const Shape normalized(shape.begin() + shape.axis(call.attribute<std::int64_t>("axis")), shape.end());
  require_broadcasts_to(call.shape(1), normalized, "gamma");
  require_broadcasts_to(call.shape(2), normalized, "beta");
  return same_shape(call);
}

Tensors layer_norm_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const Tensor x = widened(inputs[0]);
  Ints axes;
  for (std::size_t axis = x.shape().axis(attributes.get<std::int64_t>("axis")); axis < x.rank(); ++axis) {
    axes.push_back(static_cast<std::int64_t>(axis));
  }
  const Tensor centred = x - mean(x, axes, true);
  const Tensor deviation = sqrt(mean(square(centred), axes, true) + attributes.get<double>("epsilon"));
  return {cast(centred / deviation * inputs[1] + inputs[2], inputs[0].dtype())};
}

}  // namespace

Ops normalization_ops() {
  return {
      {.name = "batch_norm",
       .summary = "normalises channels of x with gamma, beta, mean and variance",
       .inputs = 5,
       .attributes = {{"epsilon", 1e-5}},
       .dtypes = normalized_dtype,
       .shapes = batch_norm_shape,
       .decompose = batch_norm_by_parts},
      {.name = "layer_norm",
       .summary = "normalises the last axes of x, then applies gamma and beta",
       .inputs = 3,
       .attributes = {{"axis", -1}, {"epsilon", 1e-5}},
       .dtypes = normalized_dtype,
       .shapes = layer_norm_shape,
       .decompose = layer_norm_by_parts},
  };
}

}  // namespace detail

Tensor batch_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean,
                  const Tensor& variance, double epsilon) {
  return apply_one(detail::builtin<"batch_norm">(), {x, gamma, beta, mean, variance}, {{"epsilon", epsilon}});
}

Tensor layer_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, std::int64_t axis,
                  double epsilon) {
  return apply_one(detail::builtin<"layer_norm">(), {x, gamma, beta}, {{"axis", axis}, {"epsilon", epsilon}});
}

}  // namespace engine
