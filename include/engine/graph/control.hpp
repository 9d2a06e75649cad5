/// @file
/// Control flow. Eagerly these decide at once; in a traced function they record nodes, and the decision is
/// made in each run. Only what is chosen runs.
#pragma once

#include <array>
#include <concepts>
#include <vector>

#include "engine/graph/function.hpp"

namespace engine {

/// The most functions that `switch_layer` chooses between.
inline constexpr std::size_t max_layers = 1000;
/// How deep traced calls, branches and loops may nest.
inline constexpr std::size_t max_nesting = 256;

/// Chooses the function `layers[index]`, for an integer index of shape [] or [1] that counts from the end if
/// negative. In a graph each run chooses anew, and only that function runs. An index out of range is an
/// IndexError when it is used.
///
/// An index of any other shape chooses for each row. The tensors in the call, scalars aside, must then start
/// with the index's axes. Each function is called once, with its own rows along one first axis, or not at all
/// if it has none. Their results must have one row for each of those, and are put back in the rows' order.
Function switch_layer(const Located<Tensor>& index, const std::vector<Function>& layers);
/// Chooses k functions for each row, as in a mixture of experts, and sums their weighted results. `indices`
/// and `weights` are [rows..., k], as `top_k` gives them.
Function switch_layer(const Located<Tensor>& indices, const Tensor& weights,
                      const std::vector<Function>& layers);

/// Chooses `if_true` if the only element of `condition` is not zero, else `if_false`. In a graph each run
/// chooses anew, and only that function runs.
Function switch_(const Located<Tensor>& condition, const Function& if_true, const Function& if_false);

/// `function` with its leading arguments bound to the items of a list.
Function partial_with(const Function& function, const Values& arguments);
/// `function` with its leading arguments bound: `partial(f, a)(b)` is `f(a, b)`.
template <class... Arguments>
Function partial(const Function& function, const Arguments&... arguments) {
  return partial_with(function, Value::list(arguments...));
}

/// Calls `function` with a list of arguments; while tracing, it records a call node. Every function that
/// `function` can be must then give results of one structure and dtype. Sizes or ranks on which they differ
/// are known only when the graph runs.
Value call_with(const Function& function, const Values& arguments);
/// Calls `function`, as `call_with` does, with the arguments given one by one.
template <class... Arguments>
Value call(const Located<Function>& function, const Arguments&... arguments) {
  return call_with(function, Value::list(arguments...));
}

/// Runs `while (condition(state...)) state = body(state...)`, and returns the last state. In a graph each run
/// finds its own number of steps. The state keeps its dtypes; its shapes may change.
Tensors while_loop(const Located<Function>& condition, const Function& body, Tensors state);
/// A `while_loop` whose state is given one by one. It returns the only tensor, or a `std::array`.
template <std::convertible_to<Tensor>... State>
auto while_loop(const Located<Function>& condition, const Function& body, const State&... state) {
  const Tensors last = while_loop(condition, body, Tensors{Tensor(state)...});
  if constexpr (sizeof...(State) == 1) {
    return last[0];
  } else {
    return Value(last).as<std::array<Tensor, sizeof...(State)>>();
  }
}

}  // namespace engine
