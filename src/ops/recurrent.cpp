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

/// The inputs of a gradient operator, in their order. The sequences are [steps, batch, size].
struct Unfolded {
  Tensor from_input;
  Tensor weight;
  Tensor from_hidden;
  Tensor h;  // before each step
  Tensor dy;
  Tensors first_states;
  Tensors d_last_states;
  Tensor is_running;  // from the lengths, if there are any
  bool reverse;
};
constexpr std::size_t unfolded_states = 5;  // where they start

struct Recurrence {
  std::int64_t gates;
  std::size_t states;
  /// From the projections of the input and of h, and the states, to the next states.
  Tensors (*step)(const Tensor& from_input, const Tensor& from_hidden, const Tensors& states);
  op::Id gradient;
  /// The gradients of the input's projection, of h's unless that is the same, and of the first states.
  Tensors (*slopes)(const Unfolded& steps);

  std::size_t lengths() const { return first_state + states; }
};

Tensors cut_gates(const Tensor& gates, std::size_t count) {
  return split(gates, -1, Shape(count, gates.dim(-1) / count));
}

/// Per step and sequence, whether it is before that sequence's end; undefined if there are no lengths.
Tensor running_steps(std::span<const Tensor> inputs) {
  if (!is_integer(inputs.back().dtype())) return {};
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

Tensors lstm_slopes(const Unfolded& steps) {
  const Tensors gates = cut_gates(steps.from_hidden + steps.from_input, 4);
  const Tensor input = sigmoid(gates[0]);
  const Tensor forget = sigmoid(gates[1]);
  const Tensor fresh = tanh(gates[2]);
  const Tensor output = sigmoid(gates[3]);
  const Dim size = steps.weight.dim(1);
  const Tensor added = input * fresh;
  const Tensor c =
      scan_running({steps.first_states[1]}, {forget, added}, steps.is_running, size, steps.reverse,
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
  const Scanned back =
      scan_running(steps.d_last_states, {steps.dy, by_c, by_output, by_others, forget}, steps.is_running,
                   4 * size, !steps.reverse, [&](const Tensors& later, const Tensors& rows) {
                     const Tensor dh = later[0] + rows[0];
                     const Tensor dc = later[1] + dh * rows[1];
                     const Tensor d_gates = concat({times_each_gate(rows[3], 3, dc), dh * rows[2]}, -1);
                     return Scanned{{matmul(d_gates, steps.weight), dc * rows[4]}, d_gates};
                   });
  return {back.output, back.state[0], back.state[1]};
}

Tensors gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensors& states) {
  const Tensors x = cut_gates(from_input, 3);
  const Tensors h = cut_gates(from_hidden, 3);
  const Tensor fresh = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {fresh + sigmoid(x[1] + h[1]) * (states[0] - fresh)};
}

Tensors gru_slopes(const Unfolded& steps) {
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
      steps.d_last_states, {steps.dy, by_hidden, update}, steps.is_running, steps.weight.dim(1),
      !steps.reverse, [&](const Tensors& later, const Tensors& rows) {
        const Tensor dh = later[0] + rows[0];
        return Scanned{{matmul(times_each_gate(rows[1], 3, dh), steps.weight) + dh * rows[2]}, dh};
      });
  return {times_each_gate(concat({by_reset, by_update, by_fresh}, -1), 3, back.output),
          times_each_gate(by_hidden, 3, back.output), back.state[0]};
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
  Scanned last = scan_running(states, {inputs[projected]}, running_steps(inputs), inputs[weight].dim(1),
                              reverse, [&](const Tensors& now, const Tensors& rows) {
                                const Tensors next =
                                    kind.step(rows[0], linear(now[0], inputs[weight], inputs[bias]), now);
                                return Scanned{next, next[0]};
                              });
  last.state.insert(last.state.begin(), last.output);
  return last.state;
}

Tensors slopes_by_scans(const Recurrence& kind, const Tensors& inputs, bool reverse) {
  const Tensor is_running = running_steps(inputs);
  const auto states = inputs.begin() + unfolded_states;
  const auto count = static_cast<std::ptrdiff_t>(kind.states);
  // What pads a sequence may be NaN.
  return kind.slopes({is_running.defined() ? where(is_running, inputs[projected], 0) : inputs[projected],
                      inputs[weight],
                      inputs[2],
                      inputs[3],
                      inputs[4],
                      {states, states + count},
                      {states + count, states + 2 * count},
                      is_running,
                      reverse});
}

Tensors through_time(const Recurrence& kind, G g) {
  const bool has_lengths = g.inputs.size() > kind.lengths();
  const Tensor h = states_before_steps(g.inputs, g.y(), g.attribute(attr::reverse));
  Tensors unfolded{g.x(projected), g.x(weight), linear(h, g.x(weight), g.x(bias)), h, g.dy()};
  for (std::size_t i = 0; i < kind.states; ++i) unfolded.push_back(g.x(first_state + i));
  for (std::size_t i = 0; i < kind.states; ++i) unfolded.push_back(g.output_gradients[1 + i]);
  if (has_lengths) unfolded.push_back(g.inputs.back());
  const Tensors slopes = engine::apply(builtin(kind.gradient), unfolded, g.attributes);

  const auto of_states = slopes.end() - static_cast<std::ptrdiff_t>(kind.states);
  const auto as_rows = [](const Tensor& x) { return reshape(x, {x.dim(0) * x.dim(1), x.dim(2)}); };
  const Tensor of_hidden = as_rows(of_states[-1]);
  Tensors gradients{slopes[0],
                    g.wanted[weight] ? matmul(of_hidden, as_rows(h), {.transpose_a = true}) : Tensor(),
                    g.wanted[bias] ? sum(of_hidden, {0}) : Tensor()};
  gradients.insert(gradients.end(), of_states, slopes.end());
  return gradients;
}

Op gradient_op(std::string summary, const Recurrence& kind) {
  const std::size_t floats = unfolded_states + 2 * kind.states;
  return {.name = std::string(op::name(kind.gradient)),
          .summary = std::move(summary),
          .inputs = {floats, floats + 1},
          .attributes = {defaulted(attr::reverse, false)},
          .precision = Precision::unchanged,
          .dtypes =
              [=](const OpCall& call) {
                if (call.inputs.size() > floats && !is_integer(call.dtype(floats)))
                  fail<TypeError>("the lengths must be integers");
                return DTypes(3, common_dtype(call.inputs.first(floats), Accepts::floats));
              },
          .shapes =
              [=](const OpCall& call) {
                // Those of the call that it is the gradient of, which checks them.
                std::vector forward{call.inputs[projected], call.inputs[weight], call.inputs[weight]};
                if (call.shape(weight).size() == 2) forward[bias].shape = {call.shape(weight)[0]};
                for (std::size_t i = 0; i < kind.states; ++i)
                  forward.push_back(call.inputs[unfolded_states + i]);
                if (call.inputs.size() > floats) forward.push_back(call.inputs.back());
                const Shapes results = recurrent_shapes(kind, {forward, call.attributes});
                require_same_shape(call.shape(projected), call.shape(2));
                for (std::size_t i = 3; i < floats; ++i)
                  require_same_shape(results[i < unfolded_states ? 0 : 1], call.shape(i));
                return Shapes{call.shape(projected), kind.states == 2 ? results[1] : call.shape(projected),
                              results[1]};
              },
          .decompose =
              [kind](const Tensors& inputs, const Attributes& attributes) {
                return slopes_by_scans(kind, inputs, attributes.get(attr::reverse));
              },
          .flops_per_element = [](const OpCall& call) { return 2 * call.shape(weight)[1]; }};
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

// A step's h is the output of the step before it. A reversed sequence starts at its own end.
Tensor states_before_steps(std::span<const Tensor> inputs, const Tensor& y, bool reverse) {
  const Tensor first = unsqueeze(inputs[first_state], {0});
  Tensor h =
      reshape(reverse ? slice(concat({y, first}), 0, 1) : slice(concat({first, y}), 0, 0, -1), y.shape());
  if (!reverse || !is_integer(inputs.back().dtype())) return h;
  return where(unsqueeze(arange(y.dim(0)) + 1, {1, 2}) < unsqueeze(cast(inputs.back(), DType::int64), {1}), h,
               first);
}

Ops recurrent_ops() {
  const Recurrence lstm{4, 2, lstm_step, op::lstm_gradient, lstm_slopes};
  const Recurrence gru{3, 1, gru_step, op::gru_gradient, gru_slopes};
  return {
      recurrent_op("lstm", "an LSTM over projected inputs, with a weight, bias, h, c and optional lengths",
                   lstm),
      recurrent_op("gru", "a GRU over projected inputs, with a weight, bias, h and optional lengths", gru),
      gradient_op("back through an LSTM's steps, to the gradients of its gates, h and c", lstm),
      gradient_op("back through a GRU's steps, to the gradients of both projections and of h", gru)};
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
