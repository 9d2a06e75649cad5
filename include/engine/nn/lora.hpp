/// @file
/// Low-rank adaptation (LoRA): a layer's weight stays frozen, and two thin matrices learn a change to it.
#pragma once

#include "engine/nn/layers.hpp"

namespace engine::nn {

/// The options of `add_lora`.
struct LoraOptions {
  std::int64_t rank = 8;
  /// The change is scaled by `alpha / rank`. 0 means twice the rank.
  double alpha = 0;
  /// The layers whose path is one of these, or ends in a dot and one of these. None means all.
  std::vector<std::string> targets{};
  /// For the adapters' inputs in training mode. Only a cell's adapters take it.
  double dropout = 0;
};

/// Each Dense at or below the cell with its path, such as "encoder.0.dense1". A shared one is listed once.
std::vector<std::pair<std::string, Dense*>> dense_layers(Cell& network);

/// Freezes the network and gives its Dense layers adapters, whose parameters it returns. They are named
/// `PATH.lora_A` and `PATH.lora_B`, and change nothing until they are trained. Throws KeyError, and changes
/// nothing, if a target names no layer.
Parameters add_lora(Cell& network, const LoraOptions& options = {});
/// Adds each adapter to its layer's weight and removes it. The network stays frozen.
void merge_lora(Cell& network);

/// The same for the matrix products of a graph that have a constant weight, which may be quantised. A layer's
/// path is its weight's name without ".weight". In the result only the adapters are trainable.
Graph add_lora(const Graph& graph, const LoraOptions& options = {});
/// The graph with its adapters added to their weights. A quantised one becomes floats.
Graph merge_lora(const Graph& graph);

}  // namespace engine::nn
