#pragma once

#include <optional>
#include <vector>

#include "engine/core/tensor.hpp"

namespace engine::detail {

/// The elements that an interpolation blends for each coordinate, on a further first axis.
struct Neighbours {
  Tensor indices;  // whole numbers in the coordinates' dtype, which may lie outside the input
  Tensor weights;
};

/// Linear interpolation or, given its coefficient, cubic. A `scale` below 1 widens the filter, which then
/// needs more than the usual `count` of neighbours.
Neighbours neighbours_of(const Tensor& coordinates, std::optional<double> cubic = {},
                         const Tensor& scale = {}, const std::optional<Dim>& count = {});

/// Gives those outside [0, size) no weight, and an index within it.
Neighbours zero_outside(const Neighbours& neighbours, const Dim& size);

/// The weighted sums of the slices of x along an axis, for indices within it.
Tensor blend(const Tensor& x, const Neighbours& neighbours, std::int64_t axis);

/// The scale is `gain / loss`, kept apart so that coordinates which are whole come out whole.
struct ResizedAxis {
  static ResizedAxis by_fraction(std::int64_t axis, const Dim& size, const Dim& gain, const Dim& loss);
  static ResizedAxis by_scale(const Tensor& x, std::int64_t axis, float scale);

  std::int64_t axis;
  Dim size;
  Tensor gain;  // float64, as the other tensors are
  Tensor loss;
  std::optional<std::pair<Dim, Dim>> fraction{};  // the same, if it is known
  Tensor crop_start{};
  Tensor crop_end{};
};

/// Resizes one axis after another: it gathers each output position's neighbours and blends them. The choices
/// are those of ONNX's Resize, which include PyTorch's.
struct Resizer {
  enum class Grid : std::uint8_t {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    tf_half_pixel_for_nn,
    align_corners,
    asymmetric,
    tf_crop_and_resize,
  };
  enum class Rounding : std::uint8_t { round_prefer_floor, round_prefer_ceil, floor, ceil, by_direction };

  Tensor operator()(const Tensor& input, std::vector<ResizedAxis> axes) const;

  Grid grid = Grid::half_pixel;
  std::optional<Rounding> nearest{};  // without it, linear or cubic
  std::optional<double> cubic{};
  bool antialias = false;
  bool excludes_outside = false;
  double outside = 0;  // the value beyond a crop
};

}  // namespace engine::detail
