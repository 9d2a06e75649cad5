// Compositions whose obvious spelling has the wrong gradient at a single point.
#pragma once

#include <functional>

#include "engine/core/tensor.hpp"

namespace engine::detail {

/// The p-th root of a sum of p-th powers. At zero its gradient is zero, where the root's own is infinite.
Tensor norm_from_powers(const Tensor& total, double p);
/// The same for a root that the caller takes.
Tensor norm_from_powers(const Tensor& total, const std::function<Tensor(const Tensor&)>& root);

Tensor celu(const Tensor& x, double alpha);
/// `slope * x + offset`, limited to [0, 1]. No gradient passes at the two corners.
Tensor hard_sigmoid(const Tensor& x, double slope = 1.0 / 6, double offset = 0.5);

}  // namespace engine::detail
