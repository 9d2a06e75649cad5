// Turns a chain of elementwise operators into source. Only dtypes and the formulas below reach it, no user's
// text.
#include <map>

#include "cuda/kernels.hpp"
#include "ops/layout.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

/// In terms of device/map.cuh. {0}, {1} and {2} are the inputs.
const std::map<op::Id, std::string_view>& formulas() {
  static const auto* const all = new std::map<op::Id, std::string_view>{
      {op::add, "wrapping({0}) + wrapping({1})"},
      {op::sub, "wrapping({0}) - wrapping({1})"},
      {op::mul, "wrapping({0}) * wrapping({1})"},
      {op::div, "{0} / {1}"},
      {op::trunc_div, "truncated_quotient(thread, {0}, {1})"},
      {op::floor_div, "floored_quotient(thread, {0}, {1})"},
      {op::fmod, "truncated_remainder(thread, {0}, {1})"},
      {op::mod, "floored_remainder(thread, {0}, {1})"},
      {op::pow, "power({0}, {1})"},
      {op::maximum, "larger({0}, {1})"},
      {op::minimum, "smaller({0}, {1})"},
      {op::clamp, "smaller(larger({0}, {1}), {2})"},
      {op::neg, "-wrapping({0})"},
      {op::abs, "magnitude({0})"},
      {op::sign, "sign({0})"},
      {op::floor, "floor({0})"},
      {op::ceil, "ceil({0})"},
      {op::round, "rint({0})"},
      {op::sqrt, "sqrt({0})"},
      {op::exp, "exp({0})"},
      {op::expm1, "expm1({0})"},
      {op::log, "log({0})"},
      {op::log1p, "log1p({0})"},
      {op::atan2, "atan2({0}, {1})"},
      {op::erf, "erf({0})"},
      {op::sin, "sin({0})"},
      {op::cos, "cos({0})"},
      {op::tan, "tan({0})"},
      {op::asin, "asin({0})"},
      {op::acos, "acos({0})"},
      {op::atan, "atan({0})"},
      {op::sinh, "sinh({0})"},
      {op::cosh, "cosh({0})"},
      {op::tanh, "tanh({0})"},
      {op::asinh, "asinh({0})"},
      {op::acosh, "acosh({0})"},
      {op::atanh, "atanh({0})"},
      {op::relu, "larger({0}, like({0}, 0))"},
      {op::relu6, "smaller(larger({0}, like({0}, 0)), like({0}, 6))"},
      {op::leaky_relu, "{0} < 0 ? {1} * {0} : {0}"},
      {op::elu, "{0} < 0 ? {1} * expm1({0}) : {0}"},
      {op::sigmoid, "logistic({0})"},
      {op::silu, "{0} * logistic({0})"},
      {op::softplus, "larger({0}, like({0}, 0)) + log1p(exp(-fabs({0})))"},
      {op::gelu, "{0} * normal_distribution({0})"},
      {op::gelu_slope, "normal_distribution({0}) + {0} * normal_density({0})"},
      {op::gelu_tanh, "gelu_by_tanh({0})"},
      {op::equal, "{0} == {1}"},
      {op::not_equal, "{0} != {1}"},
      {op::less, "{0} < {1}"},
      {op::less_equal, "{0} <= {1}"},
      {op::greater, "{0} > {1}"},
      {op::greater_equal, "{0} >= {1}"},
      {op::is_nan, "{0} != {0}"},
      {op::is_finite, "fabs({0}) < highest<float>()"},
      {op::logical_and, "{0} && {1}"},
      {op::logical_or, "{0} || {1}"},
      {op::logical_not, "!{0}"},
      {op::where, "{0} ? {1} : {2}"},
      {op::cast, "{0}"},
      {op::quantize, "rint({0} / {1}) + {2}"},
      {op::dequantize, "(like({1}, {0}) - like({1}, {2})) * {1}"},
      {op::bitwise_and, "{0} & {1}"},
      {op::bitwise_or, "{0} | {1}"},
      {op::bitwise_xor, "{0} ^ {1}"},
      {op::shift_left, "shifts_all_out({1}) ? 0 : wrapping({0}) << {1}"},
      {op::shift_right, "shifts_all_out({1}) ? (is_negative({0}) ? -1 : 0) : {0} >> {1}"},
  };
  return *all;
}

/// Lays the outputs out like the inputs, but with a bounded axis slowest. False unless all the operands that
/// have such an axis have it in one place.
bool arrange_outputs(KernelRequest& request) {
  follow_input_layout(request);
  Operand& result = request.outputs[0];
  if (!result.bounded.empty()) {
    Ints order = memory_order(result.strides);
    std::ranges::stable_partition(order, [&](std::size_t axis) { return axis == result.bounded[0].axis; });
    result.require_order(order);
  }
  for (Operand& output : request.outputs) output.strides = result.strides;
  const auto place_of = [](const Operand& operand) {
    return std::pair(operand.sizes.size() - operand.bounded[0].axis, operand.bounded[0].size_index);
  };
  return std::ranges::all_of(request.inputs, [&](const Operand& input) {
    return input.bounded.empty() || (!result.bounded.empty() && place_of(input) == place_of(result));
  });
}

}  // namespace

Prepared prepare_chain(KernelRequest& request) {
  if (!arrange_outputs(request)) return std::nullopt;
  const Operand& result = request.outputs[0];
  Map map{result.sizes, {}, {}, {}};
  map.bounded = BoundedSize::of(result);
  for (const Operand& input : request.inputs)
    map.inputs.push_back({Pointer::input(map.inputs.size()), input.dtype,
                          broadcast_strides(input.sizes, input.strides, result.sizes.size())});
  for (std::size_t i = 0; i < request.outputs.size(); ++i) {
    map.outputs.push_back({Pointer::output(i), request.outputs[i].dtype, result.strides});
    const std::size_t step = request.results.empty() ? 0 : request.results[i].step;
    map.results.push_back(fmt::format("v{}", map.inputs.size() + step));
  }

  // Each step rounds to its dtype, so that half floats overflow just where they would one by one.
  bool can_fail = false;
  std::size_t value = map.inputs.size();
  for (const Step& step : request.steps) {
    const auto formula = formulas().find(step.op->id);
    if (formula == formulas().end()) return std::nullopt;
    const auto name = [&](std::size_t i) {
      return i < step.inputs.size() ? fmt::format("v{}", step.inputs[i]) : "";
    };
    map.steps += fmt::format("const auto v{} = widen(convert<{}>({}));\n", value++, step.dtype,
                             fmt::format(fmt::runtime(formula->second), name(0), name(1), name(2)));
    can_fail =
        can_fail || (is_integer(step.dtype) && formula->second.find("thread") != std::string_view::npos);
  }
  Kernel kernel =
      kernel_of({map.call(Gpu::of(request))}, 0, can_fail ? Launch::guarded : Launch::independent);
  kernel.works_in_place = true;
  return kernel;
}

}  // namespace engine::cuda
