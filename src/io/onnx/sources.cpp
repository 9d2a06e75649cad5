// Operators whose results come from attributes, sizes or chance.
#include <bit>
#include <cmath>

#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {
namespace {

Item convert_constant(Call& call) {
  if (const AttributeProto* value = call.attribute("value_float")) return Tensor::scalar(value->real);
  if (const AttributeProto* value = call.attribute("value_int")) return Tensor::scalar(value->integer);
  if (const AttributeProto* value = call.attribute("value_floats"))
    return Tensor::from(value->reals, {value->reals.size()});
  if (const AttributeProto* value = call.attribute("value_ints"))
    return Tensor::from(value->integers, {value->integers.size()});
  if (call.attribute("sparse_value") != nullptr) return call.tensor("sparse_value");
  if (call.attribute("value") == nullptr) unsupported("a string constant");
  return call.tensor("value");
}

Item convert_constant_of_shape(Call& call) {
  const Item value = call.attribute("value") ? call.tensor("value") : Tensor::scalar(0.0F);
  return {broadcast_to(reshape(value.tensor, {}), call.sizes(0)), value.format};
}

Tensor convert_eye_like(Call& call) {
  require_rank(call[0], 2, 2);
  const Shape& shape = call[0].shape();
  const DType dtype = call.dtype("dtype", call[0].dtype());
  const Dim k = call.integer("k", 0);
  const Dim count = max(min(shape[0] - max(-k, 0), shape[1] - max(k, 0)), 0);
  const Tensor places =
      arange(count) * as_scalar(shape[1] + 1) + as_scalar(max(-k, 0) * shape[1] + max(k, 0));
  const Tensor marks = ones({count}, dtype == DType::boolean ? DType::uint8 : dtype);
  return cast(
      reshape(apply_one(builtin(op::scatter_add), {marks, places}, {attr::shape({shape.count()})}), shape),
      dtype);
}

Dim range_length(const Call& call) {
  Shape bounds;
  for (std::size_t i = 0; i < 3; ++i) {
    if (differ(call[i].shape().count(), 1)) fail("start, limit and delta must be scalars");
    if (is_integer(call[i].dtype()) && call.elements(i)[0] != unknown_element())
      bounds.push_back(call.elements(i)[0]);
  }
  if (bounds.size() == 3) return max(-((bounds[0] - bounds[1]) / bounds[2]), 0);
  if (call.known(0).defined() && call.known(1).defined() && call.known(2).defined()) {
    const auto number = [&](std::size_t input) { return call.known(input).item<double>(); };
    return std::max<std::int64_t>(convert<std::int64_t>(std::ceil((number(1) - number(0)) / number(2))), 0);
  }
  const auto wide = [&](std::size_t input) { return cast(call[input], DType::float64); };
  return tensor_as_sizes(maximum(cast(ceil((wide(1) - wide(0)) / wide(2)), DType::int64), 0))[0];
}

Tensor convert_range(Call& call) {
  const DType dtype = call[0].dtype();
  const DType working =
      is_floating(dtype) && size_of(dtype) == 2 ? call.dtype("stash_type", DType::float32) : dtype;
  call.ignore({"stash_type"});
  const Tensor steps = arange(range_length(call), working) * reshape(call[2], {});
  const Tensor start = call.known(0);
  return cast(start.defined() && start.item<double>() == 0 ? steps : steps + reshape(call[0], {}), dtype);
}

/// ONNX does not say which numbers a seed gives.
Tensor draw(Call& call, const Op& distribution, const Shape& shape, DType dtype) {
  const std::int64_t seed =
      call.attribute("seed")
          ? std::int64_t{std::bit_cast<std::uint32_t>(static_cast<float>(call.real("seed", 0)))}
          : -1;
  return apply_one(distribution, {}, {attr::shape(shape), attr::dtype(dtype), attr::seed(seed)});
}

Converter random(bool is_uniform) {
  return [is_uniform](Call& call) {
    const Shape shape = call.has_input(0) ? call[0].shape() : Shape(Ints(call.required("shape").integers));
    const DType dtype = call.dtype("dtype", call.has_input(0) ? call[0].dtype() : DType::float32);
    if (!is_uniform)
      return draw(call, builtin(op::random_normal), shape, dtype) * call.real("scale", 1) +
             call.real("mean", 0);
    return draw(call, builtin(op::random_uniform), shape, dtype) *
               (call.real("high", 1) - call.real("low", 0)) +
           call.real("low", 0);
  };
}

Tensor convert_bernoulli(Call& call) {
  return cast(draw(call, builtin(op::random_uniform), call[0].shape(), DType::float64) < call[0],
              call.dtype("dtype", call[0].dtype()));
}

Tensor convert_multinomial(Call& call) {
  require_rank(call[0], 2, 2);
  const Tensor bounds = slice(cumsum(softmax(widened(call[0])), 1), 1, 0, -1);
  const Tensor drawn = draw(call, builtin(op::random_uniform),
                            {call[0].dim(0), call.integer("sample_size", 1), 1}, bounds.dtype());
  return cast(sum(drawn >= unsqueeze(bounds, {1}), {2}), call.dtype("dtype", DType::int32));
}

Tensors convert_dropout(Call& call) {
  call.ignore({"ratio", "seed"});
  const Tensor& x = call[0];
  const DType mask_dtype = call.opset() < 10 ? x.dtype() : DType::boolean;
  const bool trains = call.has_input(2) && call.constant(2).item<bool>();
  const double ratio = !trains ? 0 : call.has_input(1) ? call.constant(1).item<double>() : 0.5;
  if (ratio == 0) return {x, call.wants_output(1) ? ones(x.shape(), mask_dtype) : Tensor()};
  const std::int64_t seed = call.attribute("seed") ? call.integer("seed", 0) & INT64_MAX : -1;
  const Tensors outputs =
      engine::apply(builtin(op::dropout), {&x, 1}, {attr::ratio(ratio), attr::seed(seed)});
  return {outputs[0], cast(outputs[1], mask_dtype)};
}

}  // namespace

Converters source_converters() {
  return {
      {"Bernoulli", convert_bernoulli},
      {"Constant", convert_constant},
      {"ConstantOfShape", convert_constant_of_shape},
      {"Dropout", convert_dropout},
      {"EyeLike", convert_eye_like},
      {"Multinomial", convert_multinomial},
      {"RandomNormal", random(false)},
      {"RandomNormalLike", random(false)},
      {"RandomUniform", random(true)},
      {"RandomUniformLike", random(true)},
      {"Range", convert_range},
  };
}

}  // namespace engine::detail::onnx
