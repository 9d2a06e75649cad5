#include "support/gradients.hpp"

#include <cmath>

namespace {

Ints floating_positions(const Values& values) {
  Ints positions;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (is_floating(values[i].tensor().dtype())) positions.push_back(i);
  }
  return positions;
}

Tensors tensors_of(const Value& value) {
  if (value.is_tensor()) return {value};
  Tensors all;
  for (const Value& item : value.items()) std::ranges::copy(tensors_of(item), std::back_inserter(all));
  return all;
}

Tensors floating_results(const Function& function, const Values& inputs) {
  Tensors results = tensors_of(function.invoke(inputs));
  std::erase_if(results, [](const Tensor& result) { return !is_floating(result.dtype()); });
  return results;
}

/// Uneven, so that a gradient in the wrong place shows.
Tensor weights_for(const Tensor& result, std::size_t which) {
  const Tensor steps = arange(result.shape().count()) * 37 + which * 11 + 5;
  return reshape(cast(steps % 23 - 11, result.dtype()) / 64, result.shape());
}

Values as_values(const Tensors& tensors) { return {tensors.begin(), tensors.end()}; }

Tensors central_difference(const Function& function, Tensors inputs, std::int64_t position,
                           const Tensor& direction) {
  constexpr double step = 1e-7;
  const Tensor point = inputs[position];
  inputs[position] = point + direction * step;
  Tensors slopes = floating_results(function, as_values(inputs));
  inputs[position] = point - direction * step;
  const Tensors behind = floating_results(function, as_values(inputs));
  for (std::size_t i = 0; i < slopes.size(); ++i)
    slopes[i] = where(slopes[i] == behind[i], 0, (slopes[i] - behind[i]) / (2 * step));
  return slopes;
}

}  // namespace

Function gradient_of(const Function& function, bool is_curved) {
  const Function objective = Function::variadic([=](const Values& inputs) {
    Tensors terms;
    for (const Tensor& result : floating_results(function, inputs))
      terms.push_back((is_curved ? sin(result) : result) * weights_for(result, terms.size()));
    return terms;
  });
  return Function::variadic([=](const Values& inputs) {
    const Ints positions = floating_positions(inputs);
    return positions.empty() ? Tensors() : tensors_of(grad(objective, {positions}).invoke(inputs));
  });
}

void check_derivatives(const Function& function, const Tensors& inputs, int order) {
  // A difference of float64 values over that step keeps about eight digits, less what long sums lose.
  const Tolerance tolerance(2e-6, 1);
  CAPTURE(order);
  const Graph graph = trace(gradient_of(function), ports_for(inputs));
  verify_each_pass(graph);
  const Tensors gradients = call_eagerly(gradient_of(function), inputs);
  CHECK_CLOSE(compile(graph).run(inputs), gradients, Tolerance(1e-10, 1));
  CHECK_CLOSE(compile(graph, {.optimize = false}).run(inputs), gradients, Tolerance(1e-10, 1));

  Generator random(3);
  const Ints positions = floating_positions(as_values(inputs));
  Tensors directions;
  for (const Tensor& input : inputs) directions.push_back(zeros(input.shape(), input.dtype()));
  Tensors total_slopes;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    INFO("input ", positions[i]);
    const Tensor direction = directions[positions[i]] =
        random.uniform(gradients[i].shape(), -1, 1, DType::float64);
    const Tensors slopes = central_difference(function, inputs, positions[i], direction);
    Tensor expected = Tensor::scalar(0.0);
    for (std::size_t k = 0; k < slopes.size(); ++k) {
      expected = expected + sum(slopes[k] * weights_for(slopes[k], k));
      i == 0 ? total_slopes.push_back(slopes[k]) : void(total_slopes[k] = total_slopes[k] + slopes[k]);
    }
    CHECK_CLOSE(sum(gradients[i] * direction), expected, tolerance);
  }
  if (positions.empty()) return;

  const Function forward = Function::variadic([&](const Values& point) {
    const auto floating = [&](const Values& all) { return floating_results(function, all); };
    return jvp(Function::variadic(floating), point, as_values(directions)).product;
  });
  CHECK_CLOSE(call_eagerly(forward, inputs), total_slopes, tolerance);
  CHECK_CLOSE(compile(trace(forward, ports_for(inputs))).run(inputs), total_slopes, tolerance);
  if (order > 1) check_derivatives(gradient_of(function, true), inputs, order - 1);
}
