#include "engine/ops/elementwise.hpp"

#include <cmath>

#include "engine/ops/activation.hpp"
#include "engine/ops/clip.hpp"
#include "engine/ops/movement.hpp"
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {
namespace {

using Binary = Tensor (*)(const TensorLike&, const TensorLike&);

Converter unary(Tensor (*function)(const Tensor&)) {
  return [function](Call& call) { return function(call[0]); };
}

/// Adds axes of size 1 after those of `x`, so that they line up with `reference` from `axis` on.
Tensor aligned_at(const Tensor& x, const Tensor& reference, std::int64_t axis) {
  Shape shape = x.shape();
  while (reference.shape().axis(axis) + shape.rank() < reference.rank()) shape.push_back(1);
  return reshape(x, shape);
}

Converter binary(Binary function) {
  return [function](Call& call) {
    // Before opset 7 the second operand could be aligned at any axis.
    call.ignore({"broadcast"});
    return function(call[0],
                    call.attribute("axis") ? aligned_at(call[1], call[0], call.integer("axis", 0)) : call[1]);
  };
}

Tensor fold_inputs(const Call& call, Binary function) {
  Tensor result = call[0];
  const Tensors inputs = call.inputs();
  for (const Tensor& next : std::span(inputs).subspan(1)) result = function(result, next);
  return result;
}

Converter variadic(Binary function) {
  return [function](Call& call) { return fold_inputs(call, function); };
}

Tensor divide(const TensorLike& a, const TensorLike& b) {
  return is_floating(a.tensor().dtype()) ? div(a, b) : trunc_div(a, b);
}

/// The result has the base's dtype, whatever the exponent's is.
Tensor power(const TensorLike& base, const TensorLike& exponent) {
  const DType dtype = base.tensor().dtype();
  const DType working = is_floating(dtype) || is_integer(exponent.tensor().dtype()) ? dtype : DType::float64;
  return cast(pow(base.as(working), exponent.as(working)), dtype);
}

Tensor convert_clip(Call& call) {
  const auto bound = [&](std::size_t input, std::string_view name) -> Bound {
    if (call.has_input(input)) return reshape(call[input], {});
    return call.attribute(name) ? Bound(call.real(name, 0)) : std::nullopt;
  };
  const Bound low = bound(1, "min");
  const Bound high = bound(2, "max");
  return low || high ? clamp(call[0], low, high) : call[0];
}

Tensor convert_cast(Call& call, DType dtype) {
  call.ignore({"saturate", "round_mode"});  // they concern only float8
  return cast(call[0], dtype);
}

Tensor convert_gelu(Call& call) {
  const std::string_view approximation = call.text("approximate", "none");
  if (approximation != "none" && approximation != "tanh")
    unsupported("the approximation '{}'", approximation);
  return approximation == "tanh" ? gelu_tanh(call[0]) : gelu(call[0]);
}

Tensor convert_is_inf(Call& call) {
  const Tensor positive = logical_and(call[0] == INFINITY, call.flag("detect_positive", true));
  return logical_or(positive, logical_and(call[0] == -INFINITY, call.flag("detect_negative", true)));
}

Tensor hard_sigmoid(const Tensor& x, double slope, double offset) { return clamp(x * slope + offset, 0, 1); }

}  // namespace

Converters elementwise_converters() {
  return {
      {"Abs", unary(abs)},
      {"Add", binary(add)},
      {"And", binary(logical_and)},
      {"Cast", [](Call& call) { return convert_cast(call, dtype_from_code(call.required("to").integer)); }},
      {"CastLike", [](Call& call) { return convert_cast(call, call[1].dtype()); }},
      {"Ceil", unary(ceil)},
      {"Clip", convert_clip},
      {"Cos", unary(cos)},
      {"Div", binary(divide)},
      {"Elu", [](Call& call) { return elu(call[0], call.real("alpha", 1)); }},
      {"Equal", binary(equal)},
      {"Erf", [](Call& call) { return cast(erf(call[0]), call[0].dtype()); }},
      {"Exp", unary(exp)},
      {"Floor", unary(floor)},
      {"Gelu", convert_gelu},
      {"Greater", binary(greater)},
      {"GreaterOrEqual", binary(greater_equal)},
      {"HardSigmoid",
       [](Call& call) { return hard_sigmoid(call[0], call.real("alpha", 0.2), call.real("beta", 0.5)); }},
      {"HardSwish", [](Call& call) { return call[0] * hard_sigmoid(call[0], 1.0 / 6, 0.5); }},
      {"IsInf", convert_is_inf},
      {"IsNaN", unary(is_nan)},
      {"LeakyRelu", [](Call& call) { return leaky_relu(call[0], call.real("alpha", 0.01)); }},
      {"Less", binary(less)},
      {"LessOrEqual", binary(less_equal)},
      {"Log", unary(log)},
      {"Max", variadic(maximum)},
      {"Mean", [](Call& call) { return fold_inputs(call, add) / call.inputs().size(); }},
      {"Min", variadic(minimum)},
      {"Mod", [](Call& call) { return call.flag("fmod") ? fmod(call[0], call[1]) : mod(call[0], call[1]); }},
      {"Mul", binary(mul)},
      {"Neg", unary(neg)},
      {"Not", unary(logical_not)},
      {"Or", binary(logical_or)},
      {"Pow", binary(power)},
      {"PRelu",
       [](Call& call) {
         const bool per_channel = call.opset() < 7 && call[1].rank() == 1 && call[0].rank() > 1;
         return cast(leaky_relu(call[0], per_channel ? aligned_at(call[1], call[0], 1) : call[1]),
                     call[0].dtype());
       }},
      {"Reciprocal", [](Call& call) { return 1 / call[0]; }},
      {"Relu", unary(relu)},
      {"Round", unary(round)},
      {"Selu",
       [](Call& call) {
         return elu(call[0], call.real("alpha", 1.6732632423543772)) * call.real("gamma", 1.0507009873554805);
       }},
      {"Sigmoid", unary(sigmoid)},
      {"Sign", unary(sign)},
      {"Sin", unary(sin)},
      {"Softplus", unary(softplus)},
      {"Softsign", [](Call& call) { return call[0] / (1 + abs(call[0])); }},
      {"Sqrt", unary(sqrt)},
      {"Sub", binary(sub)},
      {"Sum", variadic(add)},
      {"Tanh", unary(tanh)},
      {"Where", [](Call& call) { return where(call[0], call[1], call[2]); }},
      {"Xor", binary(logical_xor)},
  };
}

}  // namespace engine::detail::onnx
