#include "autodiff/custom_gradient.hpp"

#include <algorithm>
#include "autodiff/pullback.hpp"
#include "core/fail.hpp"
#include "engine/autodiff/grad.hpp"
#include "engine/ops/elementwise.hpp"
#include "ops/gradients.hpp"
#include "trace/function_access.hpp"

namespace engine {
namespace detail {
namespace {

Tensors floating_in(const Value& value) {
  Tensors tensors;
  for (const Value& leaf : flatten_value(value).leaves) {
    if (leaf.is_tensor()) tensors.push_back(leaf);
  }
  return floating_among(tensors);
}

/// `like` with its floating tensors taken from the front of `tensors`.
Value refilled(const Value& like, std::span<const Tensor>& tensors, bool is_gradient = false) {
  return map_tensors(like, [&](const Tensor& tensor) {
    if (!is_floating(tensor.dtype())) return is_gradient ? broadcast_zeros(tensor.type()) : tensor;
    return std::exchange(tensors, tensors.subspan(1))[0];
  });
}

Value with_floating_in(const Value& like, const Tensors& tensors) {
  std::span<const Tensor> rest = tensors;
  return refilled(like, rest);
}

/// The gradients that the user's code gave for the floating inputs, checked.
Tensors checked_gradients(const Values& gradients, const Values& inputs) {
  const Flattened given = flatten(gradients);
  const Flattened expected = flatten(inputs);
  if (given.structure != expected.structure) {
    fail<TypeError>("a custom gradient must give one gradient per input, ({}), got ({})",
                    describe_structure(expected.structure), describe_structure(given.structure));
  }
  Tensors checked;
  for (std::size_t i = 0; i < expected.leaves.size(); ++i) {
    if (floating_in(expected.leaves[i]).empty()) continue;
    const Tensor& input = expected.leaves[i].tensor();
    const Tensor& gradient = given.leaves[i].tensor();
    if (!std::ranges::equal(gradient.shape(), input.shape(), std::not_fn(differ)))
      fail("a custom gradient gave {} for the input {}", gradient.type(), input.type());
    checked.push_back(cast(gradient, input.dtype()));
  }
  return checked;
}

Value leave_with(const GradientRegion& region, const Values& inputs, const Value& output,
                 const BackwardFunction& backward) {
  const auto flat = [=](const Tensors& arguments) {
    std::span<const Tensor> rest = arguments;
    const BackwardCall call{refilled(inputs, rest).items(), refilled(output, rest),
                            refilled(output, rest, true), refilled(inputs, rest, true).items()};
    return checked_gradients(backward(call), inputs);
  };
  return with_floating_in(output, region.leave(floating_in(output), flat));
}

}  // namespace

Value call_with_gradient(const ValuesFunction& function, const Values& inputs, const Function& backward) {
  if (mode().differentiations <= 0) return function(inputs);
  const GradientRegion region(floating_in(inputs));
  const Value output = function(map_tensors(inputs, stop_gradient).items());
  return leave_with(region, inputs, output, [backward](const BackwardCall& call) {
    Values arguments = call.inputs;
    arguments.insert(arguments.end(), {call.output, call.output_gradient});
    const Value gradients = backward.invoke(arguments);
    const bool is_bare =
        call.inputs.size() == 1 && flatten_value(gradients).structure == flatten(call.inputs).structure;
    return is_bare || gradients.is_tensor() ? Values(1, gradients) : gradients.items();
  });
}

Value call_with_gradient_hook(const ValuesFunction& function, const Values& inputs,
                              const BackwardFunction& hook) {
  if (mode().differentiations <= 0) return function(inputs);
  const GradientRegion region(floating_in(inputs), true);
  return leave_with(region, inputs, function(with_floating_in(inputs, region.inputs).items()), hook);
}

Value call_recomputed(const ValuesFunction& function, const Values& inputs) {
  if (mode().differentiations <= 0) return function(inputs);
  const GradientRegion region(Tensors{});
  const Value output = function(inputs);
  return with_floating_in(output, region.leave_to_recompute(floating_in(output)));
}

}  // namespace detail

Function custom_vjp(const Function& function, const Function& backward) {
  return Function::variadic([=](const Values& inputs) {
    return detail::call_with_gradient([&](const Values& arguments) { return function.invoke(arguments); },
                                      inputs, backward);
  });
}

}  // namespace engine
