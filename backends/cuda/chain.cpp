// Generates the source of elementwise kernels. Only dtypes and the formulas below reach it, no user's text.
#include <map>

#include "core/integers.hpp"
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
      {op::bitwise_and, "{0} & {1}"},
      {op::bitwise_or, "{0} | {1}"},
      {op::bitwise_xor, "{0} ^ {1}"},
      {op::shift_left, "shifts_all_out({1}) ? 0 : wrapping({0}) << {1}"},
      {op::shift_right, "shifts_all_out({1}) ? (is_negative({0}) ? -1 : 0) : {0} >> {1}"},
  };
  return *all;
}

Space space_of(const Ints& sizes, const std::vector<Strided>& inputs, const Strided& output) {
  std::vector<Ints> strides;
  for (const Strided& input : inputs) strides.push_back(input.strides);
  strides.push_back(output.strides);
  return {sizes, strides};
}

Fields map_fields(const Space& space, const std::vector<Strided>& inputs, const Strided& output) {
  Fields fields(std::int64_t{0}, space);
  for (const Strided& input : inputs) fields.add(input.pointer);
  fields.add(output.pointer);
  return fields;
}

}  // namespace

KernelCall map_call(Gpu& gpu, const Ints& sizes, const std::vector<Strided>& inputs, const Strided& output,
                    const std::string& result, const std::string& steps) {
  std::string loads;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    loads +=
        fmt::format("    const auto v{0} = load<{1}>(operands[{0}], offsets[{0}]);\n", i, inputs[i].dtype);
  const std::string chain = fmt::format(R"(struct Chain {{
  static constexpr int inputs = {};
  using Result = {};
  static __device__ Result at(const Thread& thread, void* const* operands, const int64* offsets, uint64 setting) {{
{}{}    return convert<Result>({});
  }}
}};
)",
                                        inputs.size(), output.dtype, loads, steps, result);
  const Space space = space_of(sizes, inputs, output);
  return {gpu, fmt::format("Map<Chain, {}>", space.rank()), map_fields(space, inputs, output),
          blocks_for(ceil_div(space.count(), map_unroll)), chain};
}

Prepared prepare_chain(KernelRequest& request) {
  follow_input_layout(request);
  const Operand& result = request.outputs[0];
  const Strided output{Pointer::output(), result.dtype, result.strides};
  std::vector<Strided> inputs;
  for (const Operand& input : request.inputs)
    inputs.push_back({Pointer::input(inputs.size()), input.dtype,
                      broadcast_strides(input.sizes, input.strides, result.sizes.size())});
  if (calls_per_batch(map_fields(space_of(result.sizes, inputs, output), inputs, output).bytes()) == 0)
    return std::nullopt;

  // Each step rounds to its dtype, so that half floats overflow just where they would one by one.
  std::string steps;
  bool can_fail = false;
  std::size_t value = inputs.size();
  for (const Step& step : request.steps) {
    const auto formula = formulas().find(step.op->id);
    if (formula == formulas().end()) return std::nullopt;
    const auto name = [&](std::size_t i) {
      return i < step.inputs.size() ? fmt::format("v{}", step.inputs[i]) : "";
    };
    steps += fmt::format("    const auto v{} = widen(convert<{}>({}));\n", value++, step.dtype,
                         fmt::format(fmt::runtime(formula->second), name(0), name(1), name(2)));
    can_fail =
        can_fail || (is_integer(step.dtype) && formula->second.find("thread") != std::string_view::npos);
  }
  Kernel kernel = kernel_of(
      {map_call(Gpu::of(request), result.sizes, inputs, output, fmt::format("v{}", value - 1), steps)}, 0,
      can_fail ? Launch::guarded : Launch::independent);
  kernel.works_in_place = true;
  return kernel;
}

}  // namespace engine::cuda
