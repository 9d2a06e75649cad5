// A gradient region is a run of calls whose gradient is special. It is marked by an `enter` and a `leave`
// node, which pass their tensors through and are tied by a token, so the calls between them stay where they
// are.
#pragma once

#include "trace/recorder.hpp"

namespace engine::detail {

struct GradientRegion {
  /// With `always`, the inputs get gradients even if nothing before them needs one.
  explicit GradientRegion(const Tensors& given, bool always = false);

  /// Returns the outputs. `backward` gets the inputs, the outputs, the outputs' gradients and the
  /// inputs' gradients in one list, and returns other gradients for the inputs.
  Tensors leave(const Tensors& outputs, const TensorsFunction& backward) const;
  /// The same, and the backward pass computes the region again instead of keeping its values.
  Tensors leave_to_recompute(const Tensors& outputs) const;

  Tensor token;
  Tensors inputs;
};

}  // namespace engine::detail
