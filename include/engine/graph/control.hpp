// Control flow. Eagerly these decide at once; in a traced function they record nodes, and the decision is
// made in each run. Only what is chosen runs.
#pragma once

#include <array>
#include <concepts>
#include <vector>

#include "engine/graph/function.hpp"

namespace engine {

inline constexpr std::size_t max_layers = 1000;
/// How deep traced calls, branches and loops may nest.
inline constexpr std::size_t max_nesting = 256;

/// `layers[index]`, for an int32 index of shape [] or [1] that counts from the end if negative.
/// An index out of range is an IndexError when it is used.
Function switch_layer(const Located<Tensor>& index, const std::vector<Function>& layers);

/// `if_true` if the only element of `condition` is not zero, else `if_false`.
Function switch_(const Located<Tensor>& condition, const Function& if_true, const Function& if_false);

/// `function` with its leading arguments bound.
Function partial_with(const Function& function, const Values& arguments);
template <class... Arguments>
Function partial(const Function& function, const Arguments&... arguments) {
  return partial_with(function, Value::list(arguments...));
}

/// When traced, every function that `function` can be must give results of one structure and dtype.
/// Sizes or ranks on which they differ are known only when the graph runs.
Value call_with(const Function& function, const Values& arguments);
template <class... Arguments>
Value call(const Located<Function>& function, const Arguments&... arguments) {
  return call_with(function, Value::list(arguments...));
}

/// `while (condition(state...)) state = body(state...)`. The state keeps its dtypes; its shapes may change.
Tensors while_loop(const Located<Function>& condition, const Function& body, Tensors state);
/// The same, giving the only tensor or an array for structured bindings.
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
