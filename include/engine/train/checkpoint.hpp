#pragma once

#include <filesystem>

#include "engine/nn/cell.hpp"

namespace engine::train {

/// What loading left out, by name.
struct LoadReport {
  /// Parameters without an entry.
  std::vector<std::string> missing;
  /// Entries without a parameter.
  std::vector<std::string> unused;
  /// Parameters whose entry has another shape, or values that their dtype cannot hold.
  std::vector<std::string> mismatched;

  /// Whether every parameter got a value.
  bool is_complete() const { return missing.empty() && mismatched.empty(); }
};

/// The report as text, such as `missing: a, b; unused: c`. It is empty if everything matched.
std::string to_string(const LoadReport& report);

/// Writes all the cell's parameters as ".safetensors" or ".ckpt", whole or not at all. For a training step
/// they include the optimizer's and the loss scale's; `Model::save_checkpoint` adds what resuming needs. If
/// the ranks of a job have parameters in pieces, all must call it, and rank 0 writes them whole.
void save_checkpoint(const nn::Cell& cell, const std::filesystem::path& path);

/// Loads weights into a cell by name, like PyTorch's `load_state_dict`. Each parameter gets the entry of its
/// name, if that has its shape; floats are converted to its floating dtype, and integers to its integer one.
/// Other parameters stay as they are, so check `LoadReport::is_complete`. Throws ValueError if no name
/// matches.
[[nodiscard]] LoadReport load_parameters(const nn::Cell& cell, const NamedTensors& entries);
/// Loads a checkpoint, or any file that `load_tensors` reads, into a cell as `load_parameters` does.
[[nodiscard]] LoadReport load_checkpoint(const nn::Cell& cell, const std::filesystem::path& path);

}  // namespace engine::train
