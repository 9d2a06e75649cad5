#pragma once

#include <mutex>
#include <optional>

#include "core/lru_cache.hpp"
#include "engine/runtime/compiled_graph.hpp"

namespace engine::detail {

/// What a graph is compiled to for other inputs: those that it was not imported for (see
/// trace/provenance.hpp), and those on a device, if its passes were the CPU's.
class Refits {
 public:
  Refits(Graph graph, CompileOptions options) : graph_(std::move(graph)), options_(std::move(options)) {}

  /// Null if the graph itself is the one to take them, or to refuse them. `device` is the CPU unless the
  /// passes must change.
  std::shared_ptr<const Executable> for_inputs(std::span<const TensorType> inputs, Device device);
  /// Nothing unless some of these are optional inputs.
  std::optional<CompiledGraph> for_names(const NamedTensors& inputs);
  void clear();

 private:
  struct Refit {
    std::optional<Graph> graph;  // if it was read again
    Device device;
    std::shared_ptr<const Executable> executable;
  };

  /// Each has its own prepacked weights.
  static constexpr std::size_t capacity = 4;

  Graph graph_;
  CompileOptions options_;
  std::mutex mutex_;
  LruCache<Refit> by_inputs_{capacity};
  LruCache<std::pair<std::vector<std::string>, CompiledGraph>> by_names_{capacity};
};

}  // namespace engine::detail
