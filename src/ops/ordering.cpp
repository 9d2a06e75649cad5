// Operators that go through an axis in order.
#include "engine/ops/activation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"

#include "core/fail.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/line_loops.hpp"
#include "ops/splitting.hpp"

namespace engine {
namespace detail {
namespace {

Shapes shape_with_axis(const OpCall& call) {
  call.shape().axis(call.attribute(attr::axis));
  return same_shape(call);
}

Op running_op(std::string name, std::string summary, Tensor (*gradient)(G)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attributes = {defaulted(attr::axis, 0)},
          .dtypes = same_dtype<Accepts::numbers>,
          .shapes = shape_with_axis,
          .reference = reference_line_kernel,
          .reference_takes_strides = true,
          .gradient = per_input({gradient}),
          .batch = batch_along_axis,
          .split = split_beside_axis};
}

Tensor reverse_cumsum(const Tensor& x, std::int64_t axis) { return flip(cumsum(flip(x, axis), axis), axis); }

Tensor cumsum_gradient(G g) { return reverse_cumsum(g.dy(), g.attribute(attr::axis)); }

/// Each product without the element: divided by it, or for a zero, computed with 1 in its place. Zeros after
/// the first have no gradient, but the second has a second derivative.
Tensor cumprod_gradient(G g) {
  const auto axis = g.attribute(attr::axis);
  const Tensor x = widened(g.x());
  const Tensor dy = widened(g.dy());
  const auto weighted_products = [&](const Tensor& factors) {
    return reverse_cumsum(dy * cumprod(factors, axis), axis);
  };
  const Tensor is_zero = x == 0;
  const Tensor ordinal = where(is_zero, cumsum(is_zero, axis), 0);
  const auto at_zero = [&](int nth) { return weighted_products(where(ordinal == nth, 1, x)); };
  return where(is_zero, where(ordinal == 1, at_zero(1), at_zero(2)),
               weighted_products(x) / where(is_zero, 1, x));
}

/// Each round combines elements twice as far apart.
Tensors decompose_logcumsumexp(const Tensors& inputs, const Attributes& attributes) {
  const auto axis = attributes.get(attr::axis);
  Tensor x = widened(inputs[0]);
  for (std::int64_t gap = 1; gap < x.dim(axis).value(); gap *= 2)
    x = concat({slice(x, axis, 0, gap), logaddexp(slice(x, axis, 0, -gap), slice(x, axis, gap))}, axis);
  return {cast(x, inputs[0].dtype())};
}

}  // namespace

Ops ordering_ops() {
  return {
      running_op("cumsum", "running sums along an axis", cumsum_gradient),
      running_op("cumprod", "running products along an axis", cumprod_gradient),
      {.name = "logcumsumexp",
       .summary = "log(cumsum(exp(x))), without overflow",
       .attributes = {defaulted(attr::axis, 0)},
       .dtypes = same_dtype<Accepts::floats>,
       .shapes = shape_with_axis,
       .decompose = decompose_logcumsumexp,
       .batch = batch_along_axis},
  };
}

}  // namespace detail

using namespace detail;

Tensor cumsum(const Located<Tensor>& x, std::int64_t axis) {
  return apply_one(builtin(op::cumsum), {as_accumulated(x)}, {attr::axis(axis)});
}
Tensor cumprod(const Located<Tensor>& x, std::int64_t axis) {
  return apply_one(builtin(op::cumprod), {as_accumulated(x)}, {attr::axis(axis)});
}
Tensor logcumsumexp(const Located<Tensor>& x, std::int64_t axis) {
  return apply_one(builtin(op::logcumsumexp), {as_floating(x)}, {attr::axis(axis)});
}

}  // namespace engine
