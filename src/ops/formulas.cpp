#include "ops/formulas.hpp"

#include "engine/ops/clip.hpp"
#include "engine/ops/elementwise.hpp"
#include "ops/families.hpp"

namespace engine::detail {

Tensor norm_from_powers(const Tensor& total, const std::function<Tensor(const Tensor&)>& root) {
  const Tensor is_zero = total == 0;
  return where(is_zero, 0, root(where(is_zero, 1, total)));
}

Tensor norm_from_powers(const Tensor& total, double p) {
  return norm_from_powers(total, [p](const Tensor& x) { return p == 2 ? sqrt(x) : pow(x, 1 / p); });
}

/// `minimum` would share the gradient at zero with its bound.
Tensor celu(const Tensor& x, double alpha) { return where(x > 0, x, expm1(clamp(x, {}, 0) / alpha) * alpha); }

}  // namespace engine::detail
