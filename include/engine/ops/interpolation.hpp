#pragma once

#include <vector>

#include "engine/core/tensor.hpp"

namespace engine {

/// How `interpolate` finds a value between its input's elements. The formulas are PyTorch's.
enum class Interpolation : std::uint8_t {
  nearest,        ///< The element at the position, rounded down.
  nearest_exact,  ///< The element whose centre is nearest.
  linear,         ///< Also known as bilinear and trilinear.
  cubic,          ///< Also known as bicubic.
};

/// The options of `interpolate`, which needs either `size` or `scale_factor`.
struct InterpolateOptions {
  Shape size{};  ///< The new sizes of the last axes.
  /// A factor for each of the last axes. A single one applies to all axes after the first two.
  std::vector<double> scale_factor{};
  Interpolation mode = Interpolation::nearest;
  /// For linear and cubic: the centres of the first and last elements stay in place, not their outer edges.
  bool align_corners = false;
  /// For linear and cubic: a smaller result averages over all of the input, as in image libraries.
  bool antialias = false;
};

/// Resizes the last axes of x: `interpolate(images, {.size = {64, 64}, .mode = Interpolation::linear})`.
/// Integers are rounded.
Tensor interpolate(const Located<Tensor>& x, const InterpolateOptions& options);

}  // namespace engine
