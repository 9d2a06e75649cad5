#pragma once

#include "ir/ir.hpp"
#include "runtime/plan.hpp"

namespace engine::detail {

/// Consecutive nodes in which no shape depends on data.
struct Segment {
  std::span<const Node> nodes;
  ValueIds inputs;
  ValueIds outputs;
};

/// Infers concrete shapes, lets the backends prepare kernels and choose layouts, and plans the memory.
/// `options` has its thread count filled in.
Plan make_plan(const Ir& ir, const Segment& segment, std::span<const Tensor> inputs, const Bindings& sizes,
               const CompileOptions& options, Device device, WeightCache& weights);

}  // namespace engine::detail
