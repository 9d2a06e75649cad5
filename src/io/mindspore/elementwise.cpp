#include "engine/ops/elementwise.hpp"

#include <cmath>

#include "engine/ops/activation.hpp"
#include "engine/ops/clip.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/parameter.hpp"
#include "io/idioms.hpp"
#include "io/mindspore/importer.hpp"
#include "ops/families.hpp"
#include "ops/formulas.hpp"

namespace engine::detail::mindir {
namespace {

using Binary = Tensor (*)(const Located<TensorLike>&, const TensorLike&);

Converter unary(Tensor (*function)(const Located<Tensor>&)) {
  return [function](Call& call) { return function(call[0]); };
}

Converter binary(Binary function) {
  return [function](Call& call) { return function(call.operand(0), call.operand(1)); };
}

/// `function(a, alpha * b)`
Converter with_alpha(Binary function) {
  return [function](Call& call) {
    const bool is_plain = call.option(2, "alpha", 1.0).real() == 1;
    return function(call.operand(0), is_plain ? call.operand(1) : call.operand(1) * call.operand(2));
  };
}

Converter in_place(const Converter& converter) {
  return [converter](Call& call) {
    Tensor result = cast(converter(call).tensor(), call[0].dtype());
    call.importer().updates().overwrite(call.input(0).tensor(), result);
    return result;
  };
}

Converter bitwise(Binary on_bools, Binary on_integers) {
  return [=](Call& call) {
    return (call[0].dtype() == DType::boolean && call[1].dtype() == DType::boolean ? on_bools : on_integers)(
        call[0], call[1]);
  };
}

Item convert_copy(Call& call) { return call[0]; }

/// Integers are divided as integers.
Item convert_div(Call& call) {
  const bool is_whole = !is_floating(call[0].dtype()) && !is_floating(call[1].dtype());
  return (is_whole ? trunc_div : div)(call.operand(0), call.operand(1));
}

Item convert_div_mod(Call& call) {
  constexpr Binary by_rounding_mode[] = {div, trunc_div, engine::floor_div};
  const auto mode = static_cast<std::size_t>(call.integer(2, "rounding_mode", 0));
  if (mode >= std::size(by_rounding_mode)) unsupported("the rounding mode {}", mode);
  return by_rounding_mode[mode](call.operand(0), call.operand(1));
}

Item convert_add_n(Call& call) {
  call.ignore({"n"});
  const Tensors terms = call.tensors(0);
  Tensor total = zeros({}, terms[0].dtype());
  for (const Tensor& term : terms) total = total + term;
  return total;
}

/// Exp and Log have options for another base and an affine argument, which Python cannot set.
Converter natural(Tensor (*function)(const Located<Tensor>&)) {
  return [function](Call& call) {
    if (call.attribute("base", -1.0).real() != -1 || call.attribute("scale", 1.0).real() != 1 ||
        call.attribute("shift", 0.0).real() != 0)
      unsupported("a base, scale or shift");
    return function(call[0]);
  };
}

Tensor power(const Located<TensorLike>& base, const TensorLike& exponent) {
  const DType dtype = promoted_dtype(base, exponent);
  return idioms::pow(base.as(dtype), exponent.as(dtype));
}

Item convert_cast(Call& call) {
  call.ignore({"SrcT", "DstT"});  // copies of the dtypes
  return cast(call[0], call.option(1, "dst_type").dtype());
}

Item convert_clamp(Call& call) {
  const auto bound = [&](std::size_t i) {
    return call.input(i).is<None>() ? Bound() : Bound(call.operand(i));
  };
  DType dtype = call[0].dtype();
  for (const Bound& limit : {bound(1), bound(2)}) {
    if (limit && !is_floating(dtype) && is_floating(limit->tensor().dtype())) dtype = DType::float32;
  }
  return clamp(cast(call[0], dtype), bound(1), bound(2));
}

Item convert_masked_fill(Call& call) { return where(call[1], call.operand(2).as(call[0].dtype()), call[0]); }
Item convert_elu(Call& call) { return elu(call[0], call.option(1, "alpha", 1.0).real()); }

Item convert_round(Call& call) {
  const double scale = std::pow(10.0, call.option(1, "decimals", 0.0).real());
  return scale == 1 ? round(call[0]) : round(call[0] * scale) / scale;
}

Item convert_celu(Call& call) {
  call.ignore({"alpha2"});  // a copy of alpha
  return celu(call[0], call.option(1, "alpha", 1.0).real());
}

Item convert_softplus(Call& call) {
  const double beta = call.option(1, "beta", 1.0).real();
  const Tensor scaled = call[0] * beta;
  return where(scaled > call.option(2, "threshold", 20.0).real(), call[0], softplus(scaled) / beta);
}

Item convert_glu(Call& call) {
  const std::int64_t axis = call.integer(1, "axis", -1);
  const Tensors halves = split(call[0], axis, Shape(2, call[0].dim(axis) / 2));
  return halves[0] * sigmoid(halves[1]);
}

Item convert_softmax(Call& call) { return softmax(call[0], call.integer(1, "axis", -1)); }

Item convert_log_softmax(Call& call) {
  return log_softmax(cast(call[0], call.option(2, "dtype", call[0].dtype()).dtype()),
                     call.option(1, "axis").integer());
}

Item convert_hard_shrink(Call& call) {
  return where(abs(call[0]) <= call.option(1, "lambd", 0.5).real(), 0, call[0]);
}

Item convert_soft_shrink(Call& call) {
  const double limit = call.option(1, "lambd", 0.5).real();
  return call[0] - clamp(call[0], -limit, limit);
}

}  // namespace

Converters elementwise_converters() {
  using T = const Located<Tensor>&;
  return {
      {"ACos", unary(acos)},
      {"Abs", unary(abs)},
      {"Acosh", unary(acosh)},
      {"Add", binary(add)},
      {"AddExt", with_alpha(add)},
      {"AddN", convert_add_n},
      {"AddScalar", with_alpha(add)},
      {"Asin", unary(asin)},
      {"Asinh", unary(asinh)},
      {"Atan", unary(atan)},
      {"Atan2", binary(atan2)},
      {"Atanh", unary(atanh)},
      {"BitwiseAnd", bitwise(logical_and, bitwise_and)},
      {"BitwiseOr", bitwise(logical_or, bitwise_or)},
      {"BitwiseXor", bitwise(logical_xor, bitwise_xor)},
      {"Cast", convert_cast},
      {"CeLU", convert_celu},
      {"Ceil", unary(ceil)},
      {"ClampScalar", convert_clamp},
      {"ClampTensor", convert_clamp},
      {"Clone", convert_copy},
      {"Contiguous", convert_copy},
      {"Cos", unary(cos)},
      {"Cosh", unary(cosh)},
      {"Div", binary(div)},
      {"DivMod", convert_div_mod},
      {"DivMods", convert_div_mod},
      {"Divs", binary(div)},
      {"Elu", convert_elu},
      {"EluExt", convert_elu},
      {"EqScalar", binary(equal)},
      {"Equal", binary(equal)},
      {"Erf", unary(erf)},
      {"Erfc", unary([](T x) { return 1 - erf(x); })},
      {"Exp", natural(exp)},
      {"Expm1", unary(expm1)},
      {"FastGeLU", unary([](T x) { return x * sigmoid(1.702 * x); })},
      {"Floor", unary(floor)},
      {"FloorDiv", binary(engine::floor_div)},
      {"FloorDivScalar", binary(engine::floor_div)},
      {"FloorMod", binary(mod)},
      {"GLU", convert_glu},
      {"GeLU", unary(gelu_tanh)},
      {"Gelu", unary(gelu_tanh)},
      {"GeluExt",
       [](Call& call) { return call.flag(1, "approximate") ? gelu_tanh(call[0]) : gelu(call[0]); }},
      {"Greater", binary(greater)},
      {"GreaterEqual", binary(greater_equal)},
      {"GreaterEqualScalar", binary(greater_equal)},
      {"HShrink", convert_hard_shrink},
      {"HSigmoid", unary([](T x) { return hard_sigmoid(x); })},
      {"HSwish", unary([](T x) { return hard_swish(x); })},
      {"Identity", convert_copy},
      {"InplaceAddExt", in_place(with_alpha(add))},
      {"InplaceAddsExt", in_place(with_alpha(add))},
      {"InplaceDiv", in_place(binary(div))},
      {"InplaceDivs", in_place(binary(div))},
      {"InplaceFloorDivide", in_place(binary(engine::floor_div))},
      {"InplaceFloorDivides", in_place(binary(engine::floor_div))},
      {"InplaceMul", in_place(binary(mul))},
      {"InplaceMuls", in_place(binary(mul))},
      {"InplaceReLU", in_place(unary(relu))},
      {"InplaceSubExt", in_place(with_alpha(sub))},
      {"InplaceSubScalar", in_place(with_alpha(sub))},
      {"IsFinite", unary(is_finite)},
      {"IsInf", unary([](T x) { return is_inf(x); })},
      {"IsNan", unary(is_nan)},
      {"LeakyReLUExt", [](Call& call) { return leaky_relu(call[0], call.operand(1)); }},
      {"Less", binary(less)},
      {"LessEqual", binary(less_equal)},
      {"LessScalar", binary(less)},
      {"Log", natural(log)},
      {"Log1p", unary(log1p)},
      {"LogSoftmax", convert_log_softmax},
      {"LogSoftmaxExt", convert_log_softmax},
      {"LogicalAnd", binary(logical_and)},
      {"LogicalNot", unary(logical_not)},
      {"LogicalOr", binary(logical_or)},
      {"LogicalXor", binary(logical_xor)},
      {"MaskedFill", convert_masked_fill},
      {"MaskedFillScalar", convert_masked_fill},
      {"Maximum", binary(maximum)},
      {"Minimum", binary(minimum)},
      {"Mish", unary([](T x) { return x * tanh(softplus(x)); })},
      {"Mod", binary(fmod)},
      {"Mul", binary(mul)},
      {"Muls", binary(mul)},
      {"Neg", unary(neg)},
      {"NotEqual", binary(not_equal)},
      {"Pow", binary(power)},
      {"PowScalarTensor", binary(pow)},
      {"PowTensorScalar", binary(power)},
      {"ReLU", unary(relu)},
      {"ReLU6", unary(relu6)},
      {"RealDiv", convert_div},
      {"Reciprocal", unary([](T x) { return 1 / x; })},
      {"RemainderTensorScalar", binary(mod)},
      {"RemainderTensorTensor", binary(mod)},
      {"Round", convert_round},
      {"Rsqrt", unary([](T x) { return 1 / sqrt(x); })},
      {"SeLU", unary([](T x) { return 1.0507009873554805 * elu(x, 1.6732632423543772); })},
      {"Select", [](Call& call) { return where(call[0], call.operand(1), call.operand(2)); }},
      {"SiLU", unary(silu)},
      {"Sigmoid", unary(sigmoid)},
      {"Sign", unary(sign)},
      {"Sin", unary(sin)},
      {"Sinh", unary(sinh)},
      {"SoftShrink", convert_soft_shrink},
      {"Softmax", convert_softmax},
      {"Softplus", unary(softplus)},
      {"SoftplusExt", convert_softplus},
      {"Softsign", unary([](T x) { return x / (1 + abs(x)); })},
      {"Sqrt", unary([](T x) { return idioms::sqrt(x); })},
      {"Square", unary(square)},
      {"SquaredDifference", [](Call& call) { return square(call.operand(0) - call.operand(1)); }},
      {"StopGradient", unary(stop_gradient)},
      {"Sub", binary(sub)},
      {"SubExt", with_alpha(sub)},
      {"SubScalar", with_alpha(sub)},
      {"Tan", unary(tan)},
      {"Tanh", unary(tanh)},
      {"TensorAdd", binary(add)},
      {"TensorMove", convert_copy},
      {"TruncateDiv", binary(trunc_div)},
      {"TruncateMod", binary(fmod)},
      {"Trunc", unary([](T x) { return trunc_div(x, 1); })},
  };
}

}  // namespace engine::detail::mindir
