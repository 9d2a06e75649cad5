#pragma once

#include <optional>
#include <string>

#include "engine/runtime/compiled_graph.hpp"

namespace engine {

/// Where `find_divergence` saw two runs of a graph begin to differ, and by how much.
struct Divergence {
  /// The node's name if it has one, its operator and inputs, and where it came from.
  std::string node;
  /// The largest difference over the largest expected magnitude. It is infinite if the shapes, integers, or
  /// places of NaN and infinity differ.
  double error = 0;
};

/// The first node after which the graph's values under `options` differ from those under `expected` by more
/// than `tolerance`. Where only a fused group is wrong, that is one of the group's nodes. In a loop, the last
/// trips are compared. It compiles and runs the graph many times, without its prints and dumps.
std::optional<Divergence> find_divergence(
    const Graph& graph, const Tensors& inputs, const CompileOptions& options,
    const CompileOptions& expected = {.backend = "reference", .optimize = false}, double tolerance = 1e-4);

}  // namespace engine
