#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "engine/graph/graph.hpp"

namespace engine {

/// What `summarize` finds in a graph, counted with calls inlined and without dead code.
struct GraphSummary {
  std::map<std::string, std::int64_t> operators;  ///< The number of nodes, by their operator's name.
  /// The arithmetic of one run, through the costliest arm of each branch and one step of each loop.
  Dim flops;
};

/// Counts a graph's operators and its arithmetic, without running it.
GraphSummary summarize(const Graph& graph);

/// The ONNX operators that `load` takes, by family.
std::map<std::string, std::vector<std::string>> onnx_operators();

/// The graph as a Graphviz drawing, with branches and loops as nested boxes.
std::string to_dot(const Graph& graph);

}  // namespace engine
