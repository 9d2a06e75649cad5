// Operators that go through an axis in order: running totals and sorting.
#include <algorithm>
#include <functional>
#include <numeric>
#include "engine/ops/activation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"

#include "core/fail.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/scalar_math.hpp"
#include "ops/splitting.hpp"

namespace engine {
namespace detail {
namespace {

Shapes shape_with_axis(const OpCall& call) {
  call.shape().axis(call.attribute(attr::axis));
  return same_shape(call);
}

/// In order, since a product of later elements alone may overflow where no result does.
template <class Operation, int Identity>
Kernel running_kernel(KernelRequest& request) {
  const std::int64_t length = require_axis_last(request);
  return {
      [length, count = request.inputs[0].count(), dtype = request.inputs[0].dtype](const KernelArgs& args) {
        dispatch(dtype, [&]<class T>() {
          for (std::int64_t row = 0; row < count; row += length) {
            Accumulator<T> total = Identity;
            for (std::int64_t i = row; i < row + length; ++i) {
              total = Operation()(total, convert<Accumulator<T>>(args.input<T>(0)[i]));
              args.output<T>()[i] = convert<T>(total);
            }
          }
        });
      }};
}

template <class Operation, int Identity>
Op running_op(std::string name, std::string summary, Tensor (*gradient)(G)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attributes = {defaulted(attr::axis, 0)},
          .dtypes = same_dtype<Accepts::numbers>,
          .shapes = shape_with_axis,
          .reference = running_kernel<Operation, Identity>,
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
    x = concat({slice(x, axis, 0, gap), log_add_exp(slice(x, axis, 0, -gap), slice(x, axis, gap))}, axis);
  return {cast(x, inputs[0].dtype())};
}

Shapes top_shape(const OpCall& call) {
  Shape shape = call.shape();
  Dim& size = shape[shape.axis(call.attribute(attr::axis))];
  const Dim& k = call.attribute(attr::k);
  if ((k - size - 1).is_nonnegative()) fail("k is {}, but the axis has {} elements", k, size);
  size = k;
  return {shape};
}

template <class T>
void rank_row(const T* row, std::span<std::int64_t> order, std::int64_t k, bool largest) {
  const auto is_less = [](Computed<T> a, Computed<T> b) {
    return is_nan_value(b) ? !is_nan_value(a) : a < b;
  };
  const auto goes_first = [&](std::int64_t i, std::int64_t j) {
    if (is_less(row[i], row[j])) return !largest;
    return is_less(row[j], row[i]) ? largest : i < j;
  };
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + k, order.end(), goes_first);
}

Kernel top_kernel(KernelRequest& request) {
  const std::int64_t length = require_axis_last(request);
  Operand& output = request.outputs[0];
  output.require_order(
      order_with_last(output.sizes.size(), sorted_axes(output.sizes, {request.attribute(attr::axis)})));
  const auto run = [length, rows = request.inputs[0].count() / length, dtype = request.inputs[0].dtype,
                    k = request.attribute(attr::k).value(),
                    largest = request.attribute(attr::largest)](const KernelArgs& args) {
    const std::span order(static_cast<std::int64_t*>(args.scratch), length);
    for (std::int64_t row = 0; row < rows; ++row) {
      dispatch(dtype, [&]<class T>() { rank_row(args.input<T>(0) + row * length, order, k, largest); });
      std::copy_n(order.begin(), k, args.output<std::int64_t>() + row * k);
    }
  };
  return {run, length * size_of(DType::int64)};
}

Tensor top_indices(const Tensor& x, const Dim& k, std::int64_t axis, bool largest) {
  return apply_one(builtin(op::top_indices), {x}, {attr::k(k), attr::axis(axis), attr::largest(largest)});
}

}  // namespace

Tensor log_add_exp(const Tensor& a, const Tensor& b) {
  const Tensor larger = maximum(a, b);
  const Tensor are_finite = logical_and(is_finite(a), is_finite(b));
  const Tensor base = where(are_finite, b, 0);
  return where(are_finite, base + softplus(where(are_finite, a, 0) - base), larger);
}

Ops ordering_ops() {
  return {
      running_op<std::plus<>, 0>("cumsum", "running sums along an axis", cumsum_gradient),
      running_op<std::multiplies<>, 1>("cumprod", "running products along an axis", cumprod_gradient),
      {.name = "logcumsumexp",
       .summary = "log(cumsum(exp(x))), without overflow",
       .attributes = {defaulted(attr::axis, 0)},
       .dtypes = same_dtype<Accepts::floats>,
       .shapes = shape_with_axis,
       .decompose = decompose_logcumsumexp,
       .batch = batch_along_axis},
      {.name = "top_indices",
       .summary = "positions of the k largest or smallest elements along an axis, in order",
       .attributes = {required(attr::k), defaulted(attr::axis, -1), defaulted(attr::largest, true)},
       .precision = Precision::unchanged,
       .dtypes = [](const OpCall&) { return DTypes{DType::int64}; },
       .shapes = top_shape,
       .reference = top_kernel,
       .gradient = per_input({}),
       .batch = batch_along_axis,
       .split = split_beside_axis},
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

Tensor argsort(const Located<Tensor>& x, std::int64_t axis, bool descending) {
  return top_indices(x, x.dim(axis), axis, descending);
}

Top top_k(const Located<Tensor>& x, const Dim& k, std::int64_t axis, bool largest) {
  const Tensor indices = top_indices(x, k, axis, largest);
  return {gather_elements(x, indices, axis), indices};
}

}  // namespace engine
