/// @file
/// One recurrent layer in one direction, with PyTorch's formulas and order of gates.
#pragma once

#include "engine/core/tensor.hpp"

namespace engine {

/// The weights of `lstm`, which has 4 gates, or of `gru`, which has 3.
struct RecurrentWeights {
  Tensor input;          ///< [gates * hidden, features]
  Tensor hidden;         ///< [gates * hidden, hidden]
  Tensor input_bias{};   ///< [gates * hidden], or undefined for none.
  Tensor hidden_bias{};  ///< [gates * hidden], or undefined for none.
};

/// The options of `lstm` and `gru`.
struct RecurrentOptions {
  bool reverse = false;  ///< Goes from the last step to the first.
  /// One integer per sequence, [batch]. Past its length a sequence keeps its state and gives zeros.
  Tensor lengths{};
};

/// What `lstm` and `gru` return.
struct RecurrentResult {
  Tensor output;  ///< The hidden state at each step, [steps, batch, hidden].
  Tensor h;       ///< The last hidden state, [batch, hidden].
  Tensor c{};     ///< An LSTM's last cell state, [batch, hidden].
};

/// One LSTM layer over x, which is [steps, batch, features], with PyTorch's formulas. The first states h and
/// c are [batch, hidden]. The gates are in the order input, forget, cell, output.
RecurrentResult lstm(const Located<Tensor>& x, const Tensor& h, const Tensor& c,
                     const RecurrentWeights& weights, const RecurrentOptions& options = {});

/// One GRU layer over x, which is [steps, batch, features], with PyTorch's formulas. The first state h is
/// [batch, hidden]. The gates are in the order reset, update, new.
RecurrentResult gru(const Located<Tensor>& x, const Tensor& h, const RecurrentWeights& weights,
                    const RecurrentOptions& options = {});

}  // namespace engine
