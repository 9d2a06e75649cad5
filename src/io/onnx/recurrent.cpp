// The usual LSTM and GRU become the operators of those names. Every other variant is a loop.
#include "engine/ops/recurrent.hpp"

#include "core/text.hpp"
#include "io/onnx/converter.hpp"
#include "io/onnx/repeat.hpp"

namespace engine::detail::onnx {
namespace {

using Activation = std::function<Tensor(const Tensor&)>;

/// Hands out the activations in order. Each takes the next alpha and beta if it has them.
class Activations {
 public:
  explicit Activations(Call& call)
      : names_(call.attribute("activations")),
        alphas_{call.attribute("activation_alpha")},
        betas_{call.attribute("activation_beta")},
        limit_(call.attribute("clip") ? std::optional(call.real("clip", 0)) : std::nullopt) {}

  /// Whether all so far were the defaults.
  bool are_usual() const { return are_usual_ && !limit_; }

  Activation next(const std::string& usual, bool clips = true) {
    const std::string name =
        names_ != nullptr && taken_ < names_->texts.size() ? lower_case(names_->texts[taken_++]) : usual;
    are_usual_ = are_usual_ && name == usual;
    return [function = named(name), limit = clips ? limit_ : std::nullopt](const Tensor& x) {
      return function(limit ? clamp(x, -*limit, *limit) : x);
    };
  }

 private:
  struct Numbers {
    double next(double otherwise) {
      return list != nullptr && taken < list->reals.size() ? list->reals[taken++] : otherwise;
    }

    const AttributeProto* list;
    std::size_t taken = 0;
  };

  Activation named(const std::string& name) {
    using T = const Tensor&;
    if (name == "relu") return relu;
    if (name == "tanh") return tanh;
    if (name == "sigmoid") return sigmoid;
    if (name == "softplus") return softplus;
    if (name == "softsign") return [](T x) { return x / (1 + abs(x)); };
    if (name == "elu") return [a = alphas_.next(1)](T x) { return elu(x, a); };
    if (name == "leakyrelu") return [a = alphas_.next(0.01)](T x) { return leaky_relu(x, a); };
    if (name == "thresholdedrelu") return [a = alphas_.next(1)](T x) { return where(x > a, x, 0); };
    if (name == "affine") return [a = alphas_.next(1), b = betas_.next(0)](T x) { return x * a + b; };
    if (name == "scaledtanh")
      return [a = alphas_.next(1), b = betas_.next(1)](T x) { return tanh(x * b) * a; };
    if (name == "hardsigmoid")
      return [a = alphas_.next(0.2), b = betas_.next(0.5)](T x) { return clamp(x * a + b, 0, 1); };
    unsupported("the activation '{}'", name);
  }

  const AttributeProto* names_;
  Numbers alphas_;
  Numbers betas_;
  std::optional<double> limit_;
  std::size_t taken_ = 0;
  bool are_usual_ = true;
};

/// One direction of a node, with the gates in ONNX's order.
struct Direction {
  Tensor x;
  Tensors state;
  RecurrentWeights weights;
  RecurrentOptions options;
  Tensor peepholes;
};

Tensors gates_of(const Tensor& all, std::size_t count, std::int64_t axis = -1) {
  return split(all, axis, Shape(count, all.dim(axis) / count));
}

RecurrentWeights reordered(const RecurrentWeights& weights, const Ints& order) {
  const auto reorder = [&](const Tensor& all) {
    const Tensors gates = gates_of(all, order.size(), 0);
    Tensors parts;
    for (const std::int64_t gate : order) parts.push_back(gates[gate]);
    return concat(parts);
  };
  return {reorder(weights.input), reorder(weights.hidden), reorder(weights.input_bias),
          reorder(weights.hidden_bias)};
}

/// `cell` goes from the projected input and the state to the next state.
RecurrentResult run_loop(const Direction& layer,
                         const std::function<Tensors(const Tensor&, const Tensors&)>& cell) {
  const auto directed = [&](const Tensor& rows) { return layer.options.reverse ? flip(rows, 0) : rows; };
  const auto step = [&](const Tensors& state, const Tensors& now) {
    Tensors next = cell(now[0], state);
    if (!layer.options.lengths.defined()) return LoopStep{next, {next[0]}};
    const Tensor is_running = unsqueeze(now[1] < layer.options.lengths, {1});
    const Tensor output = where(is_running, next[0], 0);
    for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(is_running, next[i], state[i]);
    return LoopStep{next, {output}};
  };
  const Tensor projected = linear(layer.x, layer.weights.input, layer.weights.input_bias);
  const LoopResult result =
      scan(layer.state, {directed(projected), directed(arange(layer.x.dim(0)))}, 1, step);
  return {directed(result.rows[0].stacked()), result.state[0], result.state.back()};
}

RecurrentResult run_rnn(Call& /*call*/, const Direction& layer, Activations& activations) {
  const Activation f = activations.next("tanh");
  return run_loop(layer, [&](const Tensor& x, const Tensors& h) {
    return Tensors{f(x + linear(h[0], layer.weights.hidden, layer.weights.hidden_bias))};
  });
}

RecurrentResult run_gru(Call& call, const Direction& layer, Activations& activations) {
  const Activation f = activations.next("sigmoid");
  const Activation g = activations.next("tanh");
  const bool resets_after = call.flag("linear_before_reset");
  if (resets_after && activations.are_usual())
    return gru(layer.x, layer.state[0], reordered(layer.weights, {1, 0, 2}), layer.options);
  const Tensors weights = gates_of(layer.weights.hidden, 3, 0);
  const Tensors biases = gates_of(layer.weights.hidden_bias, 3);
  return run_loop(layer, [&](const Tensor& projected, const Tensors& state) {
    const Tensors x = gates_of(projected, 3);
    const Tensor& h = state[0];
    const auto recur = [&](std::size_t gate, const Tensor& from) {
      return linear(from, weights[gate], biases[gate]);
    };
    const Tensor reset = f(x[1] + recur(1, h));
    const Tensor fresh = g(x[2] + (resets_after ? reset * recur(2, h) : recur(2, reset * h)));
    return Tensors{fresh + f(x[0] + recur(0, h)) * (h - fresh)};
  });
}

RecurrentResult run_lstm(Call& call, const Direction& layer, Activations& activations) {
  const Activation f = activations.next("sigmoid");
  const Activation g = activations.next("tanh");
  const Activation h = activations.next("tanh", false);
  const bool couples_gates = call.flag("input_forget");
  if (!couples_gates && !layer.peepholes.defined() && activations.are_usual())
    return lstm(layer.x, layer.state[0], layer.state[1], reordered(layer.weights, {0, 2, 3, 1}),
                layer.options);
  const Tensors peepholes = layer.peepholes.defined() ? gates_of(layer.peepholes, 3) : Tensors();
  return run_loop(layer, [&](const Tensor& x, const Tensors& state) {
    const Tensors gates = gates_of(x + linear(state[0], layer.weights.hidden, layer.weights.hidden_bias), 4);
    const auto gate = [&](std::size_t i, const Tensor& c) {
      return f(peepholes.empty() ? gates[i] : gates[i] + peepholes[i] * c);
    };
    const Tensor input = gate(0, state[1]);
    const Tensor c = (couples_gates ? 1 - input : gate(2, state[1])) * state[1] + input * g(gates[3]);
    return Tensors{gate(1, c) * h(c), c};
  });
}

Converter recurrent(RecurrentResult (*run)(Call&, const Direction&, Activations&), std::size_t states) {
  return [=](Call& call) {
    call.ignore({"hidden_size", "output_sequence"});  // the weights have the first
    const bool is_batch_first = call.flag("layout");
    const auto time_first = [&](const Tensor& x) { return is_batch_first ? swap_axes(x, 0, 1) : x; };
    const std::string_view direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
    for (std::size_t input = 0; input < 3; ++input) require_rank(call[input], 3, 3);
    const Tensor x = time_first(call[0]);
    Activations activations(call);
    std::vector<Tensors> results(3);
    for (int d = 0; d < (direction == "bidirectional" ? 2 : 1); ++d) {
      const auto own = [&](std::size_t input) { return select(call[input], 0, d); };
      const Tensors biases = gates_of(call.has_input(3) ? own(3) : zeros({2 * call[2].dim(1)}, x.dtype()), 2);
      Direction layer{x,
                      {},
                      {own(1), own(2), biases[0], biases[1]},
                      {direction == "reverse" || d == 1, call.optional_input(4)},
                      call.has_input(7) ? own(7) : Tensor()};
      for (std::size_t input = 5; input < 5 + states; ++input) {
        call.freeze(input);
        const Shape shape{x.dim(1), call[2].dim(2)};
        layer.state.push_back(call.has_input(input)
                                  ? broadcast_to(select(time_first(call[input]), 0, d), shape)
                                  : zeros(shape, x.dtype()));
      }
      const RecurrentResult result = run(call, layer, activations);
      results[0].push_back(result.output);
      results[1].push_back(result.h);
      results[2].push_back(states > 1 ? result.c : result.h);
    }
    const Tensor y = stack(results[0], 1);
    return Tensors{is_batch_first ? move_axis(y, 2, 0) : y, time_first(stack(results[1])),
                   time_first(stack(results[2]))};
  };
}

}  // namespace

Converters recurrent_converters() {
  return {{"GRU", recurrent(run_gru, 1)}, {"LSTM", recurrent(run_lstm, 2)}, {"RNN", recurrent(run_rnn, 1)}};
}

}  // namespace engine::detail::onnx
