#pragma once

#include "ir/ir.hpp"
#include "runtime/plan.hpp"

namespace engine::detail {

/// Consecutive nodes in which no shape depends on data.
struct Segment {
  std::span<const Node> nodes;
  ValueIds inputs;
  ValueIds outputs;
  bool is_inner = false;  // its outputs go to later segments, which take any layout
  Strings measured{};     // see `bounded_measures`
};

/// Infers concrete shapes, lets the backends prepare kernels and choose layouts, and plans the memory.
/// `options` has its thread count filled in. For the `bounded` symbols, `sizes` has the bounds.
Plan make_plan(const Ir& ir, const Segment& segment, std::span<const Tensor> inputs, Bindings sizes,
               const Strings& bounded, const CompileOptions& options, Device device, WeightCache& weights);

}  // namespace engine::detail
