#pragma once

#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {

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

Tensor convert_resize(Call& call);

}  // namespace engine::detail::onnx
