#include "engine/ops/reduction.hpp"

#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/line_loops.hpp"
#include "ops/splitting.hpp"

namespace engine {
namespace detail {
namespace {

Shapes reduced_shape(const OpCall& call) {
  Shape shape = call.shape();
  const Ints axes = sorted_axes(shape, named_axes(call.attributes));
  for (std::size_t i = axes.size(); i-- > 0;) {
    shape[axes[i]] = 1;
    if (!call.attribute(attr::keep_dims)) shape.erase(axes[i]);
  }
  return {shape};
}

using Combine = Splitting::Combine;

/// Without a way to combine the ranks' results, the reduced axes stay whole.
Splitting split_reduction(const SplitCall& call, std::optional<Combine> combine) {
  Splitting splitting{{2, leading_labels(call.shape().size())}, combine.value_or(Combine::sum)};
  const Ints axes =
      sorted_axes(call.shape(), combine ? call.attribute(attr::axes) : Ints{call.attribute(attr::axis)});
  for (std::size_t i = axes.size(); i-- > 0;) {
    if (!combine) splitting.labels[0][axes[i]] = Splitting::whole;
    splitting.labels[1][axes[i]] = Splitting::whole;
    if (!call.attribute(attr::keep_dims)) splitting.labels[1].erase(axes[i]);
  }
  return splitting;
}

template <Accepts Accepted>
Op reduction_op(std::string name, std::string summary, Tensor (*gradient)(G),
                std::optional<Combine> combine) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attributes = {defaulted(attr::axes, Ints()), defaulted(attr::keep_dims, false)},
          .kind = OpKind::reduction,
          .dtypes = same_dtype<Accepted>,
          .shapes = reduced_shape,
          .reference = reference_line_kernel,
          .reference_takes_strides = true,
          .gradient = per_input({gradient}),
          .split = [combine](const SplitCall& call) { return split_reduction(call, combine); }};
}

Op position_op(std::string name, std::string summary) {
  Op op = reduction_op<Accepts::any>(std::move(name), std::move(summary), nullptr, std::nullopt);
  op.attributes = {defaulted(attr::axis, -1), defaulted(attr::keep_dims, false)};
  op.dtypes = [](const OpCall&) { return DTypes{DType::int64}; };
  op.shapes = [](const OpCall& call) {
    if (call.shape()[call.shape().axis(call.attribute(attr::axis))] == 0) fail("the axis is empty");
    return reduced_shape(call);
  };
  return op;
}

/// A result or its gradient, with the reduced axes at size 1.
Tensor unreduced(const Tensor& result, G g) {
  return g.attribute(attr::keep_dims)
             ? result
             : unsqueeze(result, sorted_axes(g.x().shape(), g.attribute(attr::axes)));
}

Tensor sum_again(const Tensor& x, G g) { return sum(x, g.attribute(attr::axes), true); }

Tensor sum_gradient(G g) { return broadcast_to(unreduced(g.dy(), g), g.x().shape()); }

Tensor mean_gradient(G g) {
  const Tensor share = widened(g.dy()) / count_along(g.x(), g.attribute(attr::axes));
  return broadcast_to(unreduced(cast(share, g.x().dtype()), g), g.x().shape());
}

/// Ties share the gradient.
Tensor extreme_gradient(G g) {
  if (g.x().shape().count() == 0) return {};
  const Tensor is_extreme = cast(g.x() == unreduced(g.y(), g), promote(g.x().dtype(), DType::float32));
  return is_extreme * (unreduced(g.dy(), g) / sum_again(is_extreme, g));
}

/// The product of the other elements. Where just one of them is zero, that one stays a factor, so that the
/// second derivative is right too.
Tensor prod_gradient(G g) {
  const Tensor is_zero = g.x() == 0;
  const Tensor nonzero = where(is_zero, 1, g.x());
  const Tensor zero = where(is_zero, g.x(), 0);
  const Tensor other_zeros = sum_again(is_zero, g) - is_zero;
  const Tensor zero_factor =
      where(other_zeros == 0, 1, where(other_zeros == 1, sum_again(zero, g) - zero, 0));
  return unreduced(g.dy(), g) * (prod(nonzero, g.attribute(attr::axes), true) / nonzero) * zero_factor;
}

/// The axes of x that broadcasting added to `shape` or expanded, or nothing if that depends on the symbols.
std::optional<Ints> broadcast_axes(const Shape& expanded, const Shape& shape) {
  const std::size_t added = expanded.rank() - shape.rank();
  Ints axes;
  for (std::size_t axis = 0; axis < expanded.size(); ++axis) {
    const Dim size = axis < added ? 1 : shape[axis - added];
    if (size == expanded[axis] || (size.is_static() && size != 1)) continue;
    if (size != 1) return std::nullopt;
    axes.push_back(static_cast<std::int64_t>(axis));
  }
  return axes;
}

Op sum_to_op() {
  return {.name = "sum_to",
          .summary = "undoes a broadcast from a shape by summing",
          .attributes = {required(attr::shape)},
          .dtypes = same_dtype<Accepts::numbers>,
          .shapes =
              [](const OpCall& call) {
                require_broadcasts_to(call.attribute(attr::shape), call.shape(), "the result");
                return Shapes{call.attribute(attr::shape)};
              },
          .decompose =
              [](const Tensors& inputs, const Attributes& attributes) {
                return Tensors{sum_to(inputs[0], attributes.get(attr::shape))};
              },
          .gradient = per_input({[](G g) { return broadcast_to(g.dy(), g.x().shape()); }}),
          .split = split_elementwise};
}

Tensor reduce(const Op& op, const Tensor& x, const Ints& axes, bool keep_dims) {
  return apply_one(op, {x}, {attr::axes(axes), attr::keep_dims(keep_dims)});
}

}  // namespace

Ops reduction_ops() {
  using enum Accepts;
  return {
      reduction_op<numbers>("sum", "sum along axes", sum_gradient, Combine::sum),
      reduction_op<numbers>("prod", "product along axes", prod_gradient, Combine::prod),
      reduction_op<floats>("mean", "mean along axes", mean_gradient, Combine::mean),
      reduction_op<any>("amax", "largest element along axes", extreme_gradient, Combine::max),
      reduction_op<any>("amin", "smallest element along axes", extreme_gradient, Combine::min),
      position_op("argmax", "position of the largest element along an axis"),
      position_op("argmin", "position of the smallest element along an axis"),
      sum_to_op(),
  };
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const std::optional<Ints> axes = broadcast_axes(x.shape(), shape);
  if (!axes) return apply_one(builtin(op::sum_to), {x}, {attr::shape(shape)});
  return reshape(axes->empty() ? x : reduce(builtin(op::sum), x, *axes, false), shape);
}

Tensor count_along(const Tensor& x, const Ints& axes) {
  Dim count = 1;
  for (const std::int64_t axis : sorted_axes(x.shape(), axes)) count = count * x.shape()[axis];
  const DType dtype = promote(x.dtype(), DType::float32);
  return count.is_static() ? TensorLike(count.value()).as(dtype)
                           : reshape(cast(sizes_as_tensor({count}), dtype), {});
}

}  // namespace detail

using namespace detail;

Tensor sum(const Located<Tensor>& x, const Ints& axes, bool keep_dims) {
  return reduce(builtin(op::sum), as_accumulated(x), axes, keep_dims);
}
Tensor prod(const Located<Tensor>& x, const Ints& axes, bool keep_dims) {
  return reduce(builtin(op::prod), as_accumulated(x), axes, keep_dims);
}
Tensor mean(const Located<Tensor>& x, const Ints& axes, bool keep_dims) {
  return reduce(builtin(op::mean), as_floating(x), axes, keep_dims);
}
Tensor amax(const Located<Tensor>& x, const Ints& axes, bool keep_dims) {
  return reduce(builtin(op::amax), x, axes, keep_dims);
}
Tensor amin(const Located<Tensor>& x, const Ints& axes, bool keep_dims) {
  return reduce(builtin(op::amin), x, axes, keep_dims);
}
Tensor any(const Located<Tensor>& x, const Ints& axes, bool keep_dims) {
  return amax(cast(x, DType::boolean), axes, keep_dims);
}
Tensor all(const Located<Tensor>& x, const Ints& axes, bool keep_dims) {
  return amin(cast(x, DType::boolean), axes, keep_dims);
}

Tensor argmax(const Located<Tensor>& x, std::int64_t axis, bool keep_dims) {
  return apply_one(builtin(op::argmax), {x}, {attr::axis(axis), attr::keep_dims(keep_dims)});
}

Tensor argmin(const Located<Tensor>& x, std::int64_t axis, bool keep_dims) {
  return apply_one(builtin(op::argmin), {x}, {attr::axis(axis), attr::keep_dims(keep_dims)});
}

}  // namespace engine
