#pragma once

#include <functional>

#include "engine/core/tensor.hpp"

namespace engine::detail {

struct Scanned {
  Tensors state;
  Tensor output;
};

/// Calls `step(state, rows)` with each row of the sequences in turn. Returns the last state and the steps'
/// outputs, each of type `output`, stacked in the order of the rows. Recorded, it is one loop for any length.
Scanned scan(Tensors state, const Tensors& sequences, const TensorType& output, bool reverse,
             const std::function<Scanned(const Tensors& state, const Tensors& rows)>& step);

/// The h before each step of an LSTM or GRU, from the operator's inputs and first result.
Tensor states_before_steps(std::span<const Tensor> inputs, const Tensor& y, bool reverse);

}  // namespace engine::detail
