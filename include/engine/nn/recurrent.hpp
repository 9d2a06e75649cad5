/// @file
/// Recurrent layers, with PyTorch's formulas and names of parameters.
#pragma once

#include "engine/nn/cell.hpp"
#include "engine/ops/recurrent.hpp"

namespace engine {
namespace nn {

/// The options of LSTM and GRU.
struct RnnOptions {
  std::int64_t num_layers = 1;
  bool has_bias = true;
  /// Sequences are [batch, steps, features], not [steps, batch, features]. States are not affected.
  bool batch_first = false;
  /// The probability of dropout between layers, in training mode.
  double dropout = 0;
  /// Runs each layer in both directions, and joins their outputs along the last axis.
  bool bidirectional = false;
};

}  // namespace nn

namespace detail {

/// The layers and directions of an LSTM or GRU.
class RecurrentStack {
 public:
  using AddParameter = std::function<Parameter(const std::string& name, const Initializer&, const Shape&)>;

  RecurrentStack(bool is_lstm, std::int64_t input_size, std::int64_t hidden_size,
                 const nn::RnnOptions& options, const AddParameter& add);
  RecurrentResult run(Tensor x, const Tensor& h, const Tensor& c, const Tensor& lengths, bool training) const;

 private:
  bool is_lstm_;
  nn::RnnOptions options_;
  std::vector<RecurrentWeights> weights_;  // by layer, then direction
};

}  // namespace detail

namespace nn {

/// A stack of LSTM layers. Its parameters are `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0` and `bias_hh_l0`,
/// those with `_reverse` for a second direction, and so on for each layer.
class LSTM : public CellOf<LSTM> {
 public:
  /// Lets `Cell::child` take the options in braces.
  using Options = RnnOptions;

  /// The hidden state h and the cell state c, each [layers * directions, batch, hidden].
  using State = std::pair<Tensor, Tensor>;

  /// Makes the parameters, which start uniform within `1 / sqrt(hidden_size)` of 0.
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RnnOptions& options = {});
  /// Returns the last layer's h at each step, and the final state. x is [steps, batch, features] unless
  /// `batch_first`, and a missing state is zeros. `lengths` is as in RecurrentOptions.
  std::pair<Tensor, State> construct(const Tensor& x, const State& state = {},
                                     const Tensor& lengths = {}) const;

 private:
  detail::RecurrentStack stack_;
};

/// A stack of GRU layers, whose parameters are named as those of LSTM.
class GRU : public CellOf<GRU> {
 public:
  /// Lets `Cell::child` take the options in braces.
  using Options = RnnOptions;

  /// Makes the parameters, which start uniform within `1 / sqrt(hidden_size)` of 0.
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RnnOptions& options = {});
  /// Returns the last layer's h at each step, and the final h. x is [steps, batch, features] unless
  /// `batch_first`. h is [layers * directions, batch, hidden], and zeros if missing. `lengths` is as in
  /// RecurrentOptions.
  std::pair<Tensor, Tensor> construct(const Tensor& x, const Tensor& h = {},
                                      const Tensor& lengths = {}) const;

 private:
  detail::RecurrentStack stack_;
};

}  // namespace nn
}  // namespace engine
