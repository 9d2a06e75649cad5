/// @file
/// Dynamic obfuscation: a deterrent against the reuse of a model file, not encryption.
#pragma once

#include <cstdint>

#include "engine/graph/graph.hpp"

namespace engine {

/// The settings of `obfuscate`.
struct Obfuscation {
  /// The fraction of the nodes that get a decoy and have their weights disguised, in (0, 1].
  double obf_ratio = 0;
  /// The positive number from which the key is derived. A small one can be guessed.
  std::int64_t obf_random_seed = 0;
};

/// Disguises a graph, as an ordinary graph with one more input, "obf_key". That gives the original results
/// only for the key that the seed leads to, and holds neither. This deters reuse, but is not encryption.
Graph obfuscate(const Graph& graph, const Obfuscation& obfuscation);

/// Whether the graph's last input is the "obf_key" that `obfuscate` adds.
bool is_obfuscated(const Graph& graph);

/// The obfuscated graph with this seed's key as a constant, so it is not one to hand out.
/// A wrong seed is no error: it gives wrong results.
Graph unlock(const Graph& graph, std::int64_t obf_random_seed);

}  // namespace engine
