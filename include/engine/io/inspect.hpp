#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "engine/graph/graph.hpp"

namespace engine {

/// Counted with calls inlined and without dead code.
struct GraphSummary {
  std::map<std::string, std::int64_t> operators;
  /// The arithmetic of one run, through the costliest arm of each branch and one step of each loop.
  Dim flops;
};

GraphSummary summarize(const Graph& graph);

/// The ONNX operators that `load` takes, by family.
std::map<std::string, std::vector<std::string>> onnx_operators();

/// A Graphviz drawing, with branches and loops as nested boxes.
std::string to_dot(const Graph& graph);

}  // namespace engine
