// One layer in one direction, with PyTorch's formulas and order of gates.
#pragma once

#include "engine/core/tensor.hpp"

namespace engine {

struct RecurrentWeights {
  Tensor input;   // [gates * hidden, features]
  Tensor hidden;  // [gates * hidden, hidden]
  Tensor input_bias{};
  Tensor hidden_bias{};
};

struct RecurrentOptions {
  bool reverse = false;
  /// Integers, [batch]. Past its length a sequence keeps its state and gives zeros.
  Tensor lengths{};
};

struct RecurrentResult {
  Tensor output;  // [steps, batch, hidden]
  Tensor h;       // [batch, hidden], after the last step
  Tensor c{};     // the same; an LSTM's only
};

/// x is [steps, batch, features]. The gates are input, forget, cell and output.
RecurrentResult lstm(const Located<Tensor>& x, const Tensor& h, const Tensor& c,
                     const RecurrentWeights& weights, const RecurrentOptions& options = {});

/// The gates are reset, update and new.
RecurrentResult gru(const Located<Tensor>& x, const Tensor& h, const RecurrentWeights& weights,
                    const RecurrentOptions& options = {});

}  // namespace engine
