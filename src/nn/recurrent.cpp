#include "engine/nn/recurrent.hpp"

#include "engine/ops/creation.hpp"
#include "engine/ops/movement.hpp"
#include "nn/layer_support.hpp"
#include "ops/gradients.hpp"

namespace engine {
namespace detail {

RecurrentStack::RecurrentStack(bool is_lstm, std::int64_t input_size, std::int64_t hidden_size,
                               const nn::RnnOptions& options, const AddParameter& add)
    : is_lstm_(is_lstm), options_(options) {
  require_positive("a recurrent layer", {input_size, hidden_size, options.num_layers});
  checked_dropout(options.dropout);
  const Initializer initializer = given_or_within({}, hidden_size);
  const Dim gates = Dim(hidden_size) * (is_lstm ? 4 : 3);
  const int directions = options.bidirectional ? 2 : 1;
  for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (int direction = 0; direction < directions; ++direction) {
      const auto make = [&](const char* name, const Shape& shape) {
        return add(fmt::format("{}_l{}{}", name, layer, direction == 1 ? "_reverse" : ""), initializer,
                   shape);
      };
      weights_.push_back({make("weight_ih", {gates, layer == 0 ? input_size : directions * hidden_size}),
                          make("weight_hh", {gates, hidden_size})});
      if (!options.has_bias) continue;
      weights_.back().input_bias = make("bias_ih", {gates});
      weights_.back().hidden_bias = make("bias_hh", {gates});
    }
  }
}

RecurrentResult RecurrentStack::run(Tensor x, const Tensor& h, const Tensor& c, const Tensor& lengths,
                                    bool training) const {
  if (x.rank() != 3) fail("a recurrent layer needs an input with three axes, got {}", x.type());
  if (options_.batch_first) x = swap_axes(x, 0, 1);
  const TensorType state{x.dtype(), {x.dim(1), weights_[0].hidden.dim(1)}};
  const auto initial = [&](const Tensor& given, std::size_t i) {
    if (!given.defined()) return broadcast_zeros(state);
    if (given.rank() != 3 || differ(given.dim(0), weights_.size()))
      fail("a state must be [{}, {}, {}], got {}", weights_.size(), state.shape[0], state.shape[1],
           given.type());
    return select(given, 0, i);
  };

  Tensors outputs;
  Tensors last_h;
  Tensors last_c;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const RecurrentOptions options{options_.bidirectional && i % 2 == 1, lengths};
    const RecurrentResult result = is_lstm_ ? lstm(x, initial(h, i), initial(c, i), weights_[i], options)
                                            : gru(x, initial(h, i), weights_[i], options);
    outputs.push_back(result.output);
    last_h.push_back(result.h);
    last_c.push_back(result.c);
    if (options_.bidirectional && !options.reverse) continue;
    x = outputs.size() == 1 ? outputs[0] : concat(outputs, 2);
    outputs.clear();
    if (training && i + 1 < weights_.size()) x = dropout(x, options_.dropout);
  }
  return {options_.batch_first ? swap_axes(x, 0, 1) : x, stack(last_h), is_lstm_ ? stack(last_c) : Tensor()};
}

}  // namespace detail

namespace nn {

LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const RnnOptions& options)
    : stack_(true, input_size, hidden_size, options,
             [this](const auto&... arguments) { return parameter(arguments...); }) {}

std::pair<Tensor, LSTM::State> LSTM::construct(const Tensor& x, const State& state,
                                               const Tensor& lengths) const {
  const RecurrentResult result = stack_.run(x, state.first, state.second, lengths, training());
  return {result.output, {result.h, result.c}};
}

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const RnnOptions& options)
    : stack_(false, input_size, hidden_size, options,
             [this](const auto&... arguments) { return parameter(arguments...); }) {}

std::pair<Tensor, Tensor> GRU::construct(const Tensor& x, const Tensor& h, const Tensor& lengths) const {
  const RecurrentResult result = stack_.run(x, h, {}, lengths, training());
  return {result.output, result.h};
}

}  // namespace nn
}  // namespace engine
