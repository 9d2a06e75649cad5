// The passes that only some programs need. The code that records their nodes also fills them in here, so a
// program that never takes a gradient, or shards nothing, does not link them.
#pragma once

#include <atomic>

namespace engine::detail {

struct Ir;

/// See dist/passes.hpp.
struct DistributionPasses {
  bool (*is_sharded)(const Ir&);
  void (*resolve_strategies)(Ir&);
  void (*partition)(Ir&);
  void (*overlap_gradient_sums)(Ir&);
  void (*serve_variables)(Ir&);
};

struct LinkedPasses {
  /// See autodiff/expand.hpp.
  std::atomic<void (*)(Ir&)> expand_transforms{nullptr};
  std::atomic<const DistributionPasses*> distribution{nullptr};
};

LinkedPasses& linked_passes();

}  // namespace engine::detail
