// The operators hold only the recurrence: the inputs of all steps are projected before, in one product. They
// are unrolled once the number of steps is known, so a graph serves every length.
#include "engine/ops/recurrent.hpp"

#include "engine/ops/activation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"

namespace engine {
namespace detail {
namespace {

// The inputs are these, then the states, then perhaps the lengths.
enum Input : std::uint8_t { projected, weight, bias, first_state };

struct Recurrence {
  std::int64_t gates;
  std::size_t states;
  /// From the projections of the input and of h, and the states, to the next states.
  Tensors (*step)(const Tensor& from_input, const Tensor& from_hidden, const Tensors& states);

  std::size_t lengths() const { return first_state + states; }
};

Tensors cut_gates(const Tensor& gates, std::size_t count) {
  return split(gates, 1, Shape(count, gates.dim(1) / count));
}

Tensors lstm_step(const Tensor& from_input, const Tensor& from_hidden, const Tensors& states) {
  const Tensors gates = cut_gates(from_hidden + from_input, 4);
  const Tensor kept = sigmoid(gates[1]) * states[1];
  const Tensor c = kept + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(c), c};
}

Tensors gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensors& states) {
  const Tensors x = cut_gates(from_input, 3);
  const Tensors h = cut_gates(from_hidden, 3);
  const Tensor fresh = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {fresh + sigmoid(x[1] + h[1]) * (states[0] - fresh)};
}

Shapes recurrent_shapes(const Recurrence& kind, const OpCall& call) {
  if (call.shape(projected).size() != 3 || call.shape(weight).size() != 2)
    fail("expected an input [steps, batch, features] and a matrix of weights");
  const Dim& batch = call.shape(projected)[1];
  const Dim& hidden = call.shape(weight)[1];
  const auto require = [&](std::size_t input, const char* what, const Shape& shape) {
    if (!std::ranges::equal(call.shape(input), shape, std::not_fn(differ)))
      fail("{} must have the shape {}, got {}", what, shape, call.shape(input));
  };
  require(weight, "the hidden weight", {kind.gates * hidden, hidden});
  require(bias, "the hidden bias", {kind.gates * hidden});
  require(projected, "the projected input", {call.shape(projected)[0], batch, kind.gates * hidden});
  for (std::size_t i = first_state; i < kind.lengths(); ++i) require(i, "a state", {batch, hidden});
  if (call.inputs.size() > kind.lengths()) require(kind.lengths(), "the lengths", {batch});

  Shapes shapes(1 + kind.states, Shape{batch, hidden});
  shapes[0].insert(0, call.shape(projected)[0]);
  return shapes;
}

Tensors unroll(const Recurrence& kind, const Tensors& inputs, bool reverse) {
  const std::int64_t steps = inputs[projected].dim(0).value();
  const Tensor matrix = transpose(inputs[weight]);
  const Tensor lengths =
      inputs.size() > kind.lengths() ? unsqueeze(cast(inputs.back(), DType::int64), {1}) : Tensor();
  Tensors states(inputs.begin() + first_state, inputs.begin() + static_cast<std::ptrdiff_t>(kind.lengths()));
  Tensors outputs(steps);
  for (std::int64_t i = 0; i < steps; ++i) {
    const std::int64_t time = reverse ? steps - 1 - i : i;
    Tensors next =
        kind.step(select(inputs[projected], 0, time), matmul(states[0], matrix) + inputs[bias], states);
    outputs[time] = next[0];
    if (lengths.defined()) {
      const Tensor is_running = lengths > time;
      outputs[time] = where(is_running, next[0], 0);
      for (std::size_t s = 0; s < kind.states; ++s) next[s] = where(is_running, next[s], states[s]);
    }
    states = std::move(next);
  }
  const Tensor& h = states[0];
  states.insert(states.begin(),
                steps > 0 ? stack(outputs) : broadcast_zeros({h.dtype(), {0, h.dim(0), h.dim(1)}}));
  return states;
}

Op recurrent_op(std::string name, std::string summary, const Recurrence& kind) {
  const auto dtypes = [kind](const OpCall& call) {
    if (call.inputs.size() > kind.lengths() && !is_integer(call.dtype(kind.lengths())))
      fail<TypeError>("the lengths must be integers");
    return DTypes(1 + kind.states, common_dtype(call.inputs.first(kind.lengths()), Accepts::floats));
  };
  return {.name = std::move(name),
          .summary = std::move(summary),
          .inputs = {kind.lengths(), kind.lengths() + 1},
          .attributes = {{"reverse", false}},
          .precision = Precision::low,
          .dtypes = dtypes,
          .shapes = [kind](const OpCall& call) { return recurrent_shapes(kind, call); },
          .decompose =
              [kind](const Tensors& inputs, const Attributes& attributes) {
                return unroll(kind, inputs, attributes.get<bool>("reverse"));
              },
          .flops_per_element = [](const OpCall& call) { return 2 * call.shape(weight)[0]; }};
}

RecurrentResult run(const Op& op, const Tensor& x, const Tensors& states, const RecurrentWeights& weights,
                    const RecurrentOptions& options) {
  const Tensor& hidden = weights.hidden;
  Tensors inputs{linear(x, weights.input, weights.input_bias), hidden,
                 weights.hidden_bias.defined() ? weights.hidden_bias
                                               : broadcast_zeros({hidden.dtype(), {hidden.dim(0)}})};
  inputs.insert(inputs.end(), states.begin(), states.end());
  if (options.lengths.defined()) inputs.push_back(options.lengths);
  Tensors results = engine::apply(op, inputs, {{"reverse", options.reverse}});
  results.resize(3);
  return {results[0], results[1], results[2]};
}

}  // namespace

Ops recurrent_ops() {
  return {
      recurrent_op("lstm", "an LSTM over projected inputs, with a weight, bias, h, c and optional lengths",
                   {4, 2, lstm_step}),
      recurrent_op("gru", "a GRU over projected inputs, with a weight, bias, h and optional lengths",
                   {3, 1, gru_step})};
}

}  // namespace detail

RecurrentResult lstm(const Located<Tensor>& x, const Tensor& h, const Tensor& c,
                     const RecurrentWeights& weights, const RecurrentOptions& options) {
  return detail::run(detail::builtin<"lstm">(), x, {h, c}, weights, options);
}

RecurrentResult gru(const Located<Tensor>& x, const Tensor& h, const RecurrentWeights& weights,
                    const RecurrentOptions& options) {
  return detail::run(detail::builtin<"gru">(), x, {h}, weights, options);
}

}  // namespace engine
