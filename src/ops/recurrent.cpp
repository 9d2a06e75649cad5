// The operators hold only the recurrence: the inputs of all steps are projected before, in one product.
// Their gradients likewise compute all that they can for all steps at once, and loop only over the rest.
#include "engine/ops/recurrent.hpp"

#include "engine/ops/activation.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/scan.hpp"

namespace engine {
namespace detail {
namespace {

// The inputs are these, then the states, then perhaps the lengths.
enum Input : std::uint8_t { projected, weight, bias, first_state };

/// What the gradient of a call starts from. The sequences are [steps, batch, size].
struct Unfolded {
  Tensor from_input;
  Tensor from_hidden;
  Tensor h;           // before each step
  Tensor is_running;  // undefined without lengths
  bool reverse;
};

struct Slopes {
  Tensor of_input;  // the two projections' gradients
  Tensor of_hidden;
  Tensors of_states;
};

struct Recurrence {
  std::int64_t gates;
  std::size_t states;
  /// From the projections of the input and of h, and the states, to the next states.
  Tensors (*step)(const Tensor& from_input, const Tensor& from_hidden, const Tensors& states);
  Slopes (*slopes)(const Unfolded& steps, G g);

  std::size_t lengths() const { return first_state + states; }
};

Tensors cut_gates(const Tensor& gates, std::size_t count) {
  return split(gates, -1, Shape(count, gates.dim(-1) / count));
}

/// Per step and sequence, whether it is before that sequence's end; undefined if there are no lengths.
Tensor running_steps(const Recurrence& kind, std::span<const Tensor> inputs) {
  if (inputs.size() == kind.lengths()) return {};
  return unsqueeze(arange(inputs[projected].dim(0)), {1, 2}) <
         unsqueeze(cast(inputs.back(), DType::int64), {1});
}

/// A scan in which a sequence that has ended keeps its state and gives zeros.
Scanned scan_running(const Tensors& states, Tensors sequences, const Tensor& is_running, const Dim& width,
                     bool reverse, const std::function<Scanned(const Tensors&, const Tensors&)>& step) {
  const TensorType output{states[0].dtype(), {states[0].dim(0), width}};
  if (!is_running.defined()) return scan(states, sequences, output, reverse, step);
  sequences.push_back(is_running);
  return scan(states, sequences, output, reverse, [&](const Tensors& now, const Tensors& rows) {
    Scanned next = step(now, rows);
    for (std::size_t i = 0; i < now.size(); ++i) next.state[i] = where(rows.back(), next.state[i], now[i]);
    return Scanned{next.state, where(rows.back(), next.output, 0)};
  });
}

/// Each gate's part of `gates`, [..., count * size], times x, [..., size].
Tensor times_each_gate(const Tensor& gates, std::int64_t count, const Tensor& x) {
  Shape apart = x.shape();
  apart.insert(apart.size() - 1, count);
  return reshape(reshape(gates, apart) * unsqueeze(x, {-2}), gates.shape());
}

Tensors lstm_step(const Tensor& from_input, const Tensor& from_hidden, const Tensors& states) {
  const Tensors gates = cut_gates(from_hidden + from_input, 4);
  const Tensor kept = sigmoid(gates[1]) * states[1];
  const Tensor c = kept + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(c), c};
}

Slopes lstm_slopes(const Unfolded& steps, G g) {
  const Tensors gates = cut_gates(steps.from_hidden + steps.from_input, 4);
  const Tensor input = sigmoid(gates[0]);
  const Tensor forget = sigmoid(gates[1]);
  const Tensor fresh = tanh(gates[2]);
  const Tensor output = sigmoid(gates[3]);
  const Dim size = g.x(weight).dim(1);
  const Tensor added = input * fresh;
  const Tensor c =
      scan_running({g.x(first_state + 1)}, {forget, added}, steps.is_running, size, steps.reverse,
                   [](const Tensors& now, const Tensors& rows) {
                     return Scanned{{rows[0] * now[0] + rows[1]}, now[0]};
                   })
          .output;
  const Tensor squashed = tanh(forget * c + added);

  // The slopes of the next h by the next c and by the output gate, and of the next c by the other gates.
  const Tensor by_c = output * (1 - square(squashed));
  const Tensor by_output = squashed * output * (1 - output);
  const Tensor by_others =
      concat({added * (1 - input), c * forget * (1 - forget), input * (1 - square(fresh))}, -1);
  const Scanned back = scan_running(
      {g.output_gradients[1], g.output_gradients[2]}, {g.dy(), by_c, by_output, by_others, forget},
      steps.is_running, 4 * size, !steps.reverse, [&](const Tensors& later, const Tensors& rows) {
        const Tensor dh = later[0] + rows[0];
        const Tensor dc = later[1] + dh * rows[1];
        const Tensor d_gates = concat({times_each_gate(rows[3], 3, dc), dh * rows[2]}, -1);
        return Scanned{{matmul(d_gates, g.x(weight)), dc * rows[4]}, d_gates};
      });
  return {back.output, back.output, back.state};
}

Tensors gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensors& states) {
  const Tensors x = cut_gates(from_input, 3);
  const Tensors h = cut_gates(from_hidden, 3);
  const Tensor fresh = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {fresh + sigmoid(x[1] + h[1]) * (states[0] - fresh)};
}

Slopes gru_slopes(const Unfolded& steps, G g) {
  const Tensors x = cut_gates(steps.from_input, 3);
  const Tensors h = cut_gates(steps.from_hidden, 3);
  const Tensor reset = sigmoid(x[0] + h[0]);
  const Tensor update = sigmoid(x[1] + h[1]);
  const Tensor fresh = tanh(x[2] + reset * h[2]);

  // The slopes of the next h by each gate.
  const Tensor by_fresh = (1 - update) * (1 - square(fresh));
  const Tensor by_reset = by_fresh * h[2] * reset * (1 - reset);
  const Tensor by_update = (steps.h - fresh) * update * (1 - update);
  const Tensor by_hidden = concat({by_reset, by_update, by_fresh * reset}, -1);
  const Scanned back = scan_running(
      {g.output_gradients[1]}, {g.dy(), by_hidden, update}, steps.is_running, g.x(weight).dim(1),
      !steps.reverse, [&](const Tensors& later, const Tensors& rows) {
        const Tensor dh = later[0] + rows[0];
        return Scanned{{matmul(times_each_gate(rows[1], 3, dh), g.x(weight)) + dh * rows[2]}, dh};
      });
  return {times_each_gate(concat({by_reset, by_update, by_fresh}, -1), 3, back.output),
          times_each_gate(by_hidden, 3, back.output), back.state};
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

Tensors step_by_step(const Recurrence& kind, const Tensors& inputs, bool reverse) {
  const Tensors states(inputs.begin() + first_state,
                       inputs.begin() + static_cast<std::ptrdiff_t>(kind.lengths()));
  Scanned last = scan_running(states, {inputs[projected]}, running_steps(kind, inputs), inputs[weight].dim(1),
                              reverse, [&](const Tensors& now, const Tensors& rows) {
                                const Tensors next =
                                    kind.step(rows[0], linear(now[0], inputs[weight], inputs[bias]), now);
                                return Scanned{next, next[0]};
                              });
  last.state.insert(last.state.begin(), last.output);
  return last.state;
}

Tensors through_time(const Recurrence& kind, G g) {
  const bool reverse = g.attribute(attr::reverse);
  const Dim steps = g.y().dim(0);
  const Tensor is_running = running_steps(kind, g.inputs);
  // A step's h is the output of the step before it. A reversed sequence starts at its own end.
  const Tensor first = unsqueeze(g.x(first_state), {0});
  Tensor h = reverse ? slice(concat({g.y(), first}), 0, 1) : slice(concat({first, g.y()}), 0, 0, -1);
  h = reshape(h, g.y().shape());
  if (reverse && is_running.defined())
    h = where(unsqueeze(arange(steps) + 1, {1, 2}) < unsqueeze(cast(g.inputs.back(), DType::int64), {1}), h,
              first);

  // What pads a sequence may be NaN.
  const Tensor from_input = is_running.defined() ? where(is_running, g.x(projected), 0) : g.x(projected);
  const Slopes slopes =
      kind.slopes({from_input, linear(h, g.x(weight), g.x(bias)), h, is_running, reverse}, g);
  const auto as_rows = [](const Tensor& x) { return reshape(x, {x.dim(0) * x.dim(1), x.dim(2)}); };
  const Tensor of_hidden = as_rows(slopes.of_hidden);
  Tensors gradients{slopes.of_input,
                    g.wanted[weight] ? matmul(of_hidden, as_rows(h), {.transpose_a = true}) : Tensor(),
                    g.wanted[bias] ? sum(of_hidden, {0}) : Tensor()};
  gradients.insert(gradients.end(), slopes.of_states.begin(), slopes.of_states.end());
  return gradients;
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
          .attributes = {defaulted(attr::reverse, false)},
          .precision = Precision::low,
          .dtypes = dtypes,
          .shapes = [kind](const OpCall& call) { return recurrent_shapes(kind, call); },
          .decompose =
              [kind](const Tensors& inputs, const Attributes& attributes) {
                return step_by_step(kind, inputs, attributes.get(attr::reverse));
              },
          .flops_per_element = [](const OpCall& call) { return 2 * call.shape(weight)[0]; },
          .gradient = [kind](G g) { return through_time(kind, g); }};
}

RecurrentResult run(const Op& op, const Tensor& x, const Tensors& states, const RecurrentWeights& weights,
                    const RecurrentOptions& options) {
  const Tensor& hidden = weights.hidden;
  Tensors inputs{linear(x, weights.input, weights.input_bias), hidden,
                 weights.hidden_bias.defined() ? weights.hidden_bias
                                               : broadcast_zeros({hidden.dtype(), {hidden.dim(0)}})};
  inputs.insert(inputs.end(), states.begin(), states.end());
  if (options.lengths.defined()) inputs.push_back(options.lengths);
  Tensors results = engine::apply(op, inputs, {attr::reverse(options.reverse)});
  results.resize(3);
  return {results[0], results[1], results[2]};
}

}  // namespace

Ops recurrent_ops() {
  return {
      recurrent_op("lstm", "an LSTM over projected inputs, with a weight, bias, h, c and optional lengths",
                   {4, 2, lstm_step, lstm_slopes}),
      recurrent_op("gru", "a GRU over projected inputs, with a weight, bias, h and optional lengths",
                   {3, 1, gru_step, gru_slopes})};
}

}  // namespace detail

using namespace detail;

RecurrentResult lstm(const Located<Tensor>& x, const Tensor& h, const Tensor& c,
                     const RecurrentWeights& weights, const RecurrentOptions& options) {
  return run(builtin(op::lstm), x, {h, c}, weights, options);
}

RecurrentResult gru(const Located<Tensor>& x, const Tensor& h, const RecurrentWeights& weights,
                    const RecurrentOptions& options) {
  return run(builtin(op::gru), x, {h}, weights, options);
}

}  // namespace engine
