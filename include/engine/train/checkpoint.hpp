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

/// Loads weights into a cell by name. Each parameter gets the entry of its
/// name, if that has its shape; floats are converted to its floating dtype, and integers to its integer one.
/// Other parameters stay as they are, so check `LoadReport::is_complete`. Throws ValueError if no name
/// matches.
[[nodiscard]] LoadReport load_parameters(const nn::Cell& cell, const NamedTensors& entries);
/// Loads a checkpoint, or any file that `load_tensors` reads, into a cell as `load_parameters` does.
[[nodiscard]] LoadReport load_checkpoint(const nn::Cell& cell, const std::filesystem::path& path);

/// The options of `load_pretrained`.
struct PretrainedOptions {
  /// Only the entries at or below this path are read, without it, such as "bert". Without one, a wrapper's
  /// name that all entries start with, such as "module", is found and dropped.
  std::string prefix{};
  /// Then gives each entry's path in the cell, or an empty one to leave it out.
  std::function<std::string(const std::string& name)> rename{};
  /// Paths in the cell that are not loaded and need no entries, such as a new head's.
  std::vector<std::string> skip{};
  /// Loads what fits and reports the rest, where that would be an error.
  bool allow_partial = false;
};

/// Loads a PyTorch or Hugging Face `state_dict` into a cell of the same structure. PyTorch's names for the
/// parameters of norms, embeddings and transformer layers are understood, and floats are converted. Unless
/// every parameter gets a value and every floating entry is used, it changes nothing and throws ValueError
/// with the report.
LoadReport load_pretrained(const nn::Cell& cell, const NamedTensors& entries,
                           const PretrainedOptions& options = {});
/// The same from a file that `load_tensors` reads, or from a Hugging Face folder with safetensors files.
LoadReport load_pretrained(const nn::Cell& cell, const std::filesystem::path& path,
                           const PretrainedOptions& options = {});

}  // namespace engine::train
