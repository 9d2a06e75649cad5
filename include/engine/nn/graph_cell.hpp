#pragma once

#include <filesystem>
#include <optional>

#include "engine/io/obfuscation.hpp"
#include "engine/nn/cell.hpp"

namespace engine::nn {

/// A graph, such as a loaded model, as a cell. Copies of its weights are the parameters, under their own
/// names. Of the weights that the graph marks as not trainable, scalars stay constants. Calls run compiled,
/// and return the only output or the tuple of all.
///
/// Dropout and batch normalisation that were exported in training mode follow `set_train`. Training updates
/// the running statistics.
class GraphCell : public CellOf<GraphCell> {
 public:
  /// Copies the graph's weights into parameters. `params_init` replaces weights, as `Graph::with_weights`
  /// does. An obfuscated graph needs a seed, and no other takes one.
  explicit GraphCell(const Graph& graph, const NamedTensors& params_init = {},
                     std::optional<std::int64_t> obf_random_seed = {});

  /// Takes one tensor per input of the graph, and returns the only output or the tuple of all.
  Value construct(const Values& inputs) const;

  /// The graph as it predicts, with copies of the parameters as they are now. Another GraphCell can train it
  /// further. An obfuscated one stays so.
  Graph graph() const;

  /// Sets training mode if the graph was stored in it, so that the cell computes what a plain run of it does.
  GraphCell& set_phase_of_graph();

 private:
  Graph source_;
  std::shared_ptr<const detail::Ir> lowered_;
  std::vector<std::pair<std::uint32_t, Parameter>> weights_;  // by their value in the lowered graph
};

/// Saves the cell as it predicts, for the inputs that `set_inputs` declared or else ones of these types.
/// The extension names the format, as for `save`.
void export_cell(Cell& cell, const Values& inputs, const std::filesystem::path& path,
                 const std::optional<Obfuscation>& obfuscation = {});

}  // namespace engine::nn
