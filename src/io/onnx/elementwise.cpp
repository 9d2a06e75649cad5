
#include <cmath>

#include "io/idioms.hpp"
#include "io/onnx/converter.hpp"
#include "ops/formulas.hpp"
#include "ops/quantization.hpp"

namespace engine::detail::onnx {
namespace {

using Binary = Tensor (*)(const Located<TensorLike>&, const TensorLike&);

Converter unary(Tensor (*function)(const Located<Tensor>&)) {
  return [function](Call& call) { return function(call[0]); };
}

Converter binary(Binary function) {
  return [function](Call& call) { return function(call[0], call[1]); };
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

Tensor divide(const Located<TensorLike>& a, const TensorLike& b) {
  return is_floating(a.tensor().dtype()) ? div(a, b) : trunc_div(a, b);
}

/// The result has the base's dtype, whatever the exponent's is.
Tensor power(const Located<TensorLike>& base, const TensorLike& exponent) {
  const DType dtype = base.tensor().dtype();
  const DType working = is_floating(dtype) || is_integer(exponent.tensor().dtype()) ? dtype : DType::float64;
  return cast(idioms::pow(base.as(working), exponent.as(working)), dtype);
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

Item convert_cast(Call& call, const ElementType& to) {
  call.ignore({"round_mode"});  // it concerns only float8e8m0
  const bool saturates = call.flag("saturate", true);
  if (to.format == nullptr) return cast(call[0], to.dtype);
  if (is_floating(to.dtype)) return {round_to(call[0], *to.format, saturates), to.format};
  const LevelRange range(to.dtype, to.format->bits);
  const Tensor whole = cast(call[0], DType::int64);
  if (is_floating(call[0].dtype())) {
    call.note_changed_meaning("what a float beyond the range of a sub-byte integer becomes");
    return {cast(where(whole == clamp(whole, range.least, range.most), whole, 0), to.dtype), to.format};
  }
  const Tensor wrapped = bitwise_and(whole - range.least, range.most - range.least);
  return {cast(wrapped + range.least, to.dtype), to.format};
}

Tensor convert_gelu(Call& call) {
  return call.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(call[0]) : gelu(call[0]);
}

Tensor convert_swish(Call& call) {
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? silu(call[0]) : call[0] * sigmoid(call[0] * alpha);
}

Tensor convert_shrink(Call& call) {
  const Tensor& x = call[0];
  const double bias = call.real("bias", 0);
  const double threshold = call.real("lambd", 0.5);
  return cast(where(x < -threshold, x + bias, where(x > threshold, x - bias, 0)), x.dtype());
}

Tensor convert_bit_shift(Call& call) {
  call.required("direction");
  return call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? shift_left(call[0], call[1])
                                                               : shift_right(call[0], call[1]);
}

Tensor convert_is_inf(Call& call) {
  const bool is_positive = call.flag("detect_positive", true);
  const bool is_negative = call.flag("detect_negative", true);
  if (is_positive != is_negative) return call[0] == (is_positive ? INFINITY : -INFINITY);
  return is_positive ? is_inf(call[0]) : zeros(call[0].shape(), DType::boolean);
}

}  // namespace

Converters elementwise_converters() {
  return {
      {"Abs", unary(abs)},
      {"Acos", unary(acos)},
      {"Acosh", unary(acosh)},
      {"Add", [](Call& call) { return idioms::add(call[0], call[1]); }},
      {"And", binary(logical_and)},
      {"Asin", unary(asin)},
      {"Asinh", unary(asinh)},
      {"Atan", unary(atan)},
      {"Atanh", unary(atanh)},
      {"BitCast", [](Call& call) { return bit_cast(call[0], dtype_from_code(call.required("to").integer)); }},
      {"BitShift", convert_bit_shift},
      {"BitwiseAnd", binary(bitwise_and)},
      {"BitwiseNot", unary(bitwise_not)},
      {"BitwiseOr", binary(bitwise_or)},
      {"BitwiseXor", binary(bitwise_xor)},
      {"Cast", [](Call& call) { return convert_cast(call, element_type(call.required("to").integer)); }},
      {"CastLike",
       [](Call& call) {
         return convert_cast(call, {call[1].dtype(), call.item(1).format});
       }},
      {"Ceil", unary(ceil)},
      {"Celu", [](Call& call) { return celu(call[0], call.real("alpha", 1)); }},
      {"Clip", convert_clip},
      {"Cos", unary(cos)},
      {"Cosh", unary(cosh)},
      {"Div", binary(divide)},
      {"Elu", [](Call& call) { return elu(call[0], call.real("alpha", 1)); }},
      {"Equal", binary(equal)},
      {"Erf", [](Call& call) { return cast(erf(call[0]), call[0].dtype()); }},
      {"Exp", unary(exp)},
      {"Expm1", unary(expm1)},
      {"Floor", unary(floor)},
      {"GeGLU", [](Call& call) { return convert_gelu(call) * call[1]; }},
      {"Gelu", convert_gelu},
      {"Greater", binary(greater)},
      {"GreaterOrEqual", binary(greater_equal)},
      {"HardSigmoid",
       [](Call& call) { return hard_sigmoid(call[0], call.real("alpha", 0.2), call.real("beta", 0.5)); }},
      {"HardSwish", unary(hard_swish)},
      {"IsInf", convert_is_inf},
      {"IsNaN", unary(is_nan)},
      {"LeakyRelu", [](Call& call) { return leaky_relu(call[0], call.real("alpha", 0.01)); }},
      {"Less", binary(less)},
      {"LessOrEqual", binary(less_equal)},
      {"Log", unary(log)},
      {"Log1p", unary(log1p)},
      {"Max", variadic(maximum)},
      {"Mean", [](Call& call) { return fold_inputs(call, add) / call.inputs().size(); }},
      {"Min", variadic(minimum)},
      {"Mish", [](Call& call) { return call[0] * tanh(softplus(call[0])); }},
      {"Mod", [](Call& call) { return call.flag("fmod") ? fmod(call[0], call[1]) : mod(call[0], call[1]); }},
      {"Mul", binary(mul)},
      {"Neg", unary(neg)},
      {"Not", unary(logical_not)},
      {"Or", binary(logical_or)},
      {"Pow", binary(power)},
      {"PRelu", [](Call& call) { return cast(leaky_relu(call[0], call[1]), call[0].dtype()); }},
      {"Reciprocal", [](Call& call) { return 1 / call[0]; }},
      {"Relu", unary(relu)},
      {"Round", unary(round)},
      {"Selu",
       [](Call& call) {
         return elu(call[0], call.real("alpha", 1.6732632423543772)) * call.real("gamma", 1.0507009873554805);
       }},
      {"Shrink", convert_shrink},
      {"Sigmoid", unary(sigmoid)},
      {"Sign", unary(sign)},
      {"Sin", unary(sin)},
      {"Sinh", unary(sinh)},
      {"Softplus", unary(softplus)},
      {"Softsign", [](Call& call) { return call[0] / (1 + abs(call[0])); }},
      {"Sqrt", [](Call& call) { return idioms::sqrt(call[0]); }},
      {"Sub", binary(sub)},
      {"Sum", variadic(add)},
      {"SwiGLU", [](Call& call) { return convert_swish(call) * call[1]; }},
      {"Swish", convert_swish},
      {"Tan", unary(tan)},
      {"Tanh", unary(tanh)},
      {"ThresholdedRelu", [](Call& call) { return where(call[0] > call.real("alpha", 1), call[0], 0); }},
      {"Where", [](Call& call) { return idioms::where(call[0], call[1], call[2]); }},
      {"Xor", binary(logical_xor)},
  };
}

}  // namespace engine::detail::onnx
