#pragma once

#include <optional>

#include "engine/graph/function.hpp"

namespace engine {

/// One entry for all items, or one each. `std::nullopt` is an argument that is not mapped, or an output that
/// is the same for every example and gets no new axis.
using MappedAxes = std::vector<std::optional<std::int64_t>>;

struct VmapOptions {
  MappedAxes in_axes{0};
  MappedAxes out_axes{0};
};

/// A function that applies `function` to each slice of its arguments, and stacks the results. The function is
/// traced, even in eager mode. Each example takes its own branches and draws its own random numbers.
Function vmap(const Function& function, const VmapOptions& options = {});

/// The same with one function per slice, such as the cells of a CellList.
Function vmap(const std::vector<Function>& functions, const VmapOptions& options = {});
template <std::convertible_to<std::vector<Function>> List>
Function vmap(const List& list, const VmapOptions& options = {}) {
  const std::vector<Function> functions = list;
  return vmap(functions, options);
}

}  // namespace engine
