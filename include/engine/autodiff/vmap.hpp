#pragma once

#include <optional>

#include "engine/graph/function.hpp"

namespace engine {

/// The axes that `vmap` maps: one entry for all arguments or outputs, or one for each. `std::nullopt` is an
/// argument that is not mapped, or an output that is the same for every example and gets no new axis.
using MappedAxes = std::vector<std::optional<std::int64_t>>;

/// The options of `vmap`.
struct VmapOptions {
  MappedAxes in_axes{0};   ///< The axis along which each argument is sliced.
  MappedAxes out_axes{0};  ///< Where each output gets the axis of the examples.
};

/// A function that applies `function` to each slice of its arguments, and stacks the results. The function is
/// traced, even in eager mode. Each example takes its own branches and draws its own random numbers.
Function vmap(const Function& function, const VmapOptions& options = {});

/// A function that applies `functions[i]` to slice i of its arguments, and stacks the results.
Function vmap(const std::vector<Function>& functions, const VmapOptions& options = {});
/// Applies item i of a list, such as a CellList, to slice i of the arguments, and stacks the results.
template <std::convertible_to<std::vector<Function>> List>
Function vmap(const List& list, const VmapOptions& options = {}) {
  const std::vector<Function> functions = list;
  return vmap(functions, options);
}

}  // namespace engine
