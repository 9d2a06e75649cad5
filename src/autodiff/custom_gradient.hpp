#pragma once

#include "engine/graph/function.hpp"

namespace engine::detail {

/// What the backward pass knows at a function that it has come back through.
struct BackwardCall {
  Values inputs;
  Value output;
  Value output_gradient;
  Values input_gradients;
};

/// Returns one gradient per input.
using BackwardFunction = std::function<Values(const BackwardCall&)>;
using ValuesFunction = std::function<Value(const Values&)>;

/// Calls `function` with `backward` in place of the gradient for its inputs.
Value call_with_gradient(const ValuesFunction& function, const Values& inputs, const Function& backward);

/// Calls `function`, and has `hook` see and replace its inputs' gradients, even where nothing else needs
/// them.
Value call_with_gradient_hook(const ValuesFunction& function, const Values& inputs,
                              const BackwardFunction& hook);

/// Calls `function`, of which the backward pass keeps only the inputs and outputs.
Value call_recomputed(const ValuesFunction& function, const Values& inputs);

}  // namespace engine::detail
