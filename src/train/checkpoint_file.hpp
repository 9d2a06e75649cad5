// A checkpoint is a .safetensors or .ckpt file with a tensor per parameter. docs/reference/files.md has its
// metadata.
#pragma once

#include "engine/train/checkpoint.hpp"
#include "engine/train/model.hpp"

namespace engine::detail {

/// Where a run stands, beyond its parameters.
struct RunPosition {
  train::Progress progress;
  std::vector<std::uint64_t> random_states;  // by rank
};

struct Checkpoint {
  NamedTensors tensors;
  std::optional<RunPosition> position{};
};

/// With a graph, the file is a native model too. If it `is_shared`, all ranks call this, and the first
/// writes.
void save_parameters(const nn::Cell& cell, bool is_shared, const std::filesystem::path& path,
                     const std::optional<RunPosition>& position = std::nullopt,
                     const std::optional<Graph>& graph = std::nullopt, const NamedTensors& further = {});

/// Leaves out the tensors that are only a graph's constants.
Checkpoint read_checkpoint(const std::filesystem::path& path, const nn::Cell& cell);

/// What `load_parameters` would report.
train::LoadReport match_parameters(const nn::Cell& cell, const NamedTensors& entries);

}  // namespace engine::detail
