// A file's axis names are hints. Its graph is read on the guess that axes of one name have one size, since
// that is what lets shape arithmetic fold and patterns match. For inputs that prove a guess wrong, the file
// is read again, from memory.
#pragma once

#include <set>

#include "ir/ir.hpp"

namespace engine::detail {

using Metadata = std::map<std::string, std::string>;
/// By input or output, with an empty text for an axis that has no name.
using AxisNames = std::map<std::string, Strings>;

struct Provenance {
  Metadata metadata{};
  /// ONNX's `doc_string`, `domain` and `model_version`.
  Metadata properties{};
  /// As the file spells them.
  AxisNames axis_names{};
  std::vector<Port> optional_inputs{};
  /// Those whose values were needed to build the graph, such as a list of sizes.
  std::set<std::string> built_in_weights{};
  /// Further guesses: sizes, over the inputs' symbols, that must come out as 0.
  std::vector<Dim> assumed_zero{};
  /// The file's graph for these inputs. Empty if the graph serves all that the file allows.
  std::function<Graph(const std::vector<Port>& inputs)> read_again{};
};

/// An empty one if the graph was not read from a file.
const Provenance& provenance_of(const Graph& graph);
Graph with_provenance(Ir ir, Provenance provenance);

/// Makes a symbol of each size that is -1 and has a name. Returns whether two axes got the same.
bool apply_axis_names(std::vector<Port>& inputs, const AxisNames& names);

/// Whether inputs of these types have the graph's shapes, and bear out its guesses.
bool suits(const Graph& graph, std::span<const TensorType> inputs);
/// Whether the graph's file allows inputs of these types although the graph does not suit them.
bool needs_refitting(const Graph& graph, std::span<const TensorType> inputs);
/// The graph, with its present weights and outputs, for such inputs and others like them.
Graph refitted(const Graph& graph, std::span<const TensorType> inputs);

/// The graph to save: no two axes share a symbol merely for their names.
Graph without_hints(const Graph& graph);

}  // namespace engine::detail
