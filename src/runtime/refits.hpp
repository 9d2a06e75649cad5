#pragma once

#include <mutex>
#include <optional>

#include "core/lru_cache.hpp"
#include "engine/runtime/compiled_graph.hpp"

namespace engine::detail {

/// What an imported graph is compiled to for inputs that it was not read for; see trace/provenance.hpp.
class Refits {
 public:
  Refits(Graph graph, CompileOptions options) : graph_(std::move(graph)), options_(std::move(options)) {}

  /// Null if the graph itself is the one to take them, or to refuse them.
  std::shared_ptr<const Executable> for_types(std::span<const TensorType> inputs);
  /// Nothing unless some of these are optional inputs.
  std::optional<CompiledGraph> for_names(const NamedTensors& inputs);
  void clear();

 private:
  struct Refit {
    Graph graph;
    std::shared_ptr<const Executable> executable;
  };

  /// Each has its own prepacked weights.
  static constexpr std::size_t capacity = 4;

  Graph graph_;
  CompileOptions options_;
  std::mutex mutex_;
  LruCache<Refit> by_types_{capacity};
  LruCache<std::pair<std::vector<std::string>, CompiledGraph>> by_names_{capacity};
};

}  // namespace engine::detail
