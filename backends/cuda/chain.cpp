// Generates the source of elementwise kernels. Only dtypes and the formulas below reach it, no user's text.
#include <map>

#include "core/integers.hpp"
#include "cuda/kernels.hpp"
#include "ops/layout.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

/// In terms of device/map.cuh. {0}, {1} and {2} are the inputs.
const std::map<std::string_view, std::string_view>& formulas() {
  static const auto* const all = new std::map<std::string_view, std::string_view>{
      {"add", "wrapping({0}) + wrapping({1})"},
      {"sub", "wrapping({0}) - wrapping({1})"},
      {"mul", "wrapping({0}) * wrapping({1})"},
      {"div", "{0} / {1}"},
      {"trunc_div", "truncated_quotient(thread, {0}, {1})"},
      {"floor_div", "floored_quotient(thread, {0}, {1})"},
      {"fmod", "truncated_remainder(thread, {0}, {1})"},
      {"mod", "floored_remainder(thread, {0}, {1})"},
      {"pow", "power({0}, {1})"},
      {"maximum", "larger({0}, {1})"},
      {"minimum", "smaller({0}, {1})"},
      {"clamp", "smaller(larger({0}, {1}), {2})"},
      {"neg", "-wrapping({0})"},
      {"abs", "magnitude({0})"},
      {"sign", "sign({0})"},
      {"floor", "floor({0})"},
      {"ceil", "ceil({0})"},
      {"round", "rint({0})"},
      {"sqrt", "sqrt({0})"},
      {"exp", "exp({0})"},
      {"expm1", "expm1({0})"},
      {"log", "log({0})"},
      {"log1p", "log1p({0})"},
      {"atan2", "atan2({0}, {1})"},
      {"erf", "erf({0})"},
      {"sin", "sin({0})"},
      {"cos", "cos({0})"},
      {"tan", "tan({0})"},
      {"asin", "asin({0})"},
      {"acos", "acos({0})"},
      {"atan", "atan({0})"},
      {"sinh", "sinh({0})"},
      {"cosh", "cosh({0})"},
      {"tanh", "tanh({0})"},
      {"asinh", "asinh({0})"},
      {"acosh", "acosh({0})"},
      {"atanh", "atanh({0})"},
      {"relu", "larger({0}, like({0}, 0))"},
      {"relu6", "smaller(larger({0}, like({0}, 0)), like({0}, 6))"},
      {"leaky_relu", "{0} < 0 ? {1} * {0} : {0}"},
      {"elu", "{0} < 0 ? {1} * expm1({0}) : {0}"},
      {"sigmoid", "logistic({0})"},
      {"silu", "{0} * logistic({0})"},
      {"softplus", "larger({0}, like({0}, 0)) + log1p(exp(-fabs({0})))"},
      {"gelu", "{0} * normal_distribution({0})"},
      {"gelu_slope", "normal_distribution({0}) + {0} * normal_density({0})"},
      {"gelu_tanh", "gelu_by_tanh({0})"},
      {"equal", "{0} == {1}"},
      {"not_equal", "{0} != {1}"},
      {"less", "{0} < {1}"},
      {"less_equal", "{0} <= {1}"},
      {"greater", "{0} > {1}"},
      {"greater_equal", "{0} >= {1}"},
      {"is_nan", "{0} != {0}"},
      {"is_finite", "fabs({0}) < highest<float>()"},
      {"logical_and", "{0} && {1}"},
      {"logical_or", "{0} || {1}"},
      {"logical_not", "!{0}"},
      {"where", "{0} ? {1} : {2}"},
      {"cast", "{0}"},
      {"bitwise_and", "{0} & {1}"},
      {"bitwise_or", "{0} | {1}"},
      {"bitwise_xor", "{0} ^ {1}"},
      {"shift_left", "shifts_all_out({1}) ? 0 : wrapping({0}) << {1}"},
      {"shift_right", "shifts_all_out({1}) ? (is_negative({0}) ? -1 : 0) : {0} >> {1}"},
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

Job map_job(Gpu& gpu, const Ints& sizes, const std::vector<Strided>& inputs, const Strided& output,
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
  if (jobs_per_batch(map_fields(space_of(result.sizes, inputs, output), inputs, output).bytes()) == 0)
    return std::nullopt;

  // Each step rounds to its dtype, so that half floats overflow just where they would one by one.
  std::string steps;
  bool can_fail = false;
  std::size_t value = inputs.size();
  for (const Step& step : request.steps) {
    const auto formula = formulas().find(step.op->name);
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
      {map_job(Gpu::of(request), result.sizes, inputs, output, fmt::format("v{}", value - 1), steps)}, 0,
      can_fail ? Launch::guarded : Launch::independent);
  kernel.works_in_place = true;
  return kernel;
}

}  // namespace engine::cuda
