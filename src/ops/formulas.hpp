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

}  // namespace engine::detail
