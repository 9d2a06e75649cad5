#include "engine/ops/clip.hpp"

#include <cmath>

#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/formulas.hpp"
#include "ops/scalar_math.hpp"
#include "ops/splitting.hpp"
#include "trace/mode.hpp"
#include "trace/variables.hpp"

namespace engine {
namespace detail {
namespace {

/// The lowest or highest value of a dtype, which no element is clipped by.
Tensor extreme(DType dtype, bool highest) {
  return dispatch(dtype, [&]<class T>() {
    return Tensor::scalar(convert<T>(highest ? highest_value<Computed<T>> : lowest_value<Computed<T>>));
  });
}

void check_bounds(std::string_view name, const Tensor& x, const Bound& min, const Bound& max) {
  if (!min && !max) fail("{}: at least one bound is needed", name);
  if (x.dtype() == DType::boolean) fail("{}: a bool tensor cannot be clipped", name);
  for (const Bound& bound : {min, max}) {
    if (!bound) continue;
    if (bound->tensor().dtype() == DType::boolean) fail("{}: a bound cannot be bool", name);
    require_broadcasts_to(bound->tensor().shape(), x.shape(), fmt::format("{}: a bound", name));
  }
}

Tensor cast_bound(const TensorLike& bound, DType dtype) {
  if (bound.is_number()) {  // one beyond the dtype's range must not wrap around
    const auto value = bound.tensor().item<double>();
    if (value < extreme(dtype, false).item<double>()) return extreme(dtype, false);
    if (value > extreme(dtype, true).item<double>()) return extreme(dtype, true);
  }
  return bound.as(dtype);
}

Tensors clamp_inputs(const Tensor& x, const Bound& min, const Bound& max) {
  check_bounds("clamp", x, min, max);
  const DType dtype = x.dtype();
  return {x, min ? cast_bound(*min, dtype) : extreme(dtype, false),
          max ? cast_bound(*max, dtype) : extreme(dtype, true)};
}

/// Norms are taken in float32, or float64 if a tensor has it: half floats would overflow when squared.
DType norm_dtype(std::string_view name, const Tensors& xs) {
  DType dtype = DType::float32;
  for (const Tensor& x : xs) {
    if (!is_floating(x.dtype())) fail<TypeError>("{}: expected floating tensors, got {}", name, x.type());
    dtype = promote(dtype, x.dtype());
  }
  return dtype;
}

Tensor joint_norm(const Tensors& xs, double p, DType dtype) {
  Tensor total = TensorLike(0).as(dtype);
  for (const Tensor& x : xs) {
    const Tensor wide = cast(x, dtype);
    total = std::isinf(p)
                ? maximum(total, amax(abs(wide)))
                : total + (p == 2 ? apply_one(builtin(op::sum_of_squares), {wide}) : sum(pow(abs(wide), p)));
  }
  return std::isinf(p) ? total : norm_from_powers(total, p);
}

Tensors scaled(const Tensors& xs, const Tensor& factor) {
  Tensors results;
  for (const Tensor& x : xs) results.push_back(cast(x * factor, x.dtype()));
  return results;
}

Tensor within_bounds(G g) {
  return g.attribute(attr::flat_at_bounds) ? logical_and(g.x() > g.x(1), g.x() < g.x(2))
                                           : logical_and(g.x() >= g.x(1), g.x() <= g.x(2));
}

}  // namespace

Ops clip_ops() {
  Op op = elementwise_op<3, Accepts::numbers>(
      "clamp", "x limited to [min, max]",
      [](auto x, auto min, auto max) { return smaller(larger(x, min), max); },
      per_input({[](G g) { return where(within_bounds(g), g.dy(), 0); },
                 [](G g) { return where(logical_and(g.x() < g.x(1), g.x(1) < g.x(2)), g.dy(), 0); },
                 [](G g) { return where(logical_or(g.x() > g.x(2), g.x(2) < g.x(1)), g.dy(), 0); }}));
  op.attributes = {defaulted(attr::flat_at_bounds, false)};
  op.batch = batch_broadcasting_to_first;
  op.shapes = [](const OpCall& call) {
    for (const TensorType& bound : call.inputs.subspan(1))
      require_broadcasts_to(bound.shape, call.shape(), "a bound");
    return same_shape(call);
  };
  return {
      op,
      {.name = "sum_of_squares",
       .summary = "the sum of the squares of all the elements",
       .precision = Precision::high,
       .dtypes = same_dtype<Accepts::floats>,
       .shapes = [](const OpCall&) { return Shapes(1); },
       .decompose = [](const Tensors& inputs, const Attributes&) { return Tensors{sum(square(inputs[0]))}; },
       .gradient = per_input({[](G g) { return g.x() * (g.dy() * 2); }}),
       .batch = [](const BatchCall& call) { return Tensors{sum(square(flatten(call.inputs[0], 1)), {1})}; },
       .split = split_elementwise}};
}

}  // namespace detail

using namespace detail;

Tensor clamp(const Located<Tensor>& x, const Bound& min, const Bound& max) {
  return engine::apply(builtin(op::clamp), clamp_inputs(x, min, max))[0];
}

Tensor clip(const Located<Tensor>& x, const Bound& min, const Bound& max) { return clamp(x, min, max); }

Tensor clamp_(const Located<Tensor>& x, const Bound& min, const Bound& max) {
  const ExactScope exact;
  apply_in_place(builtin(op::clamp), clamp_inputs(x, min, max));
  return x;
}

Tensor clip_by_value(const Located<Tensor>& x, const Bound& min, const Bound& max) {
  check_bounds("clip_by_value", x, min, max);
  const Tensor raised = min ? maximum(x, cast_bound(*min, x.dtype())) : Tensor(x);
  return max ? minimum(raised, cast_bound(*max, x.dtype())) : raised;
}

Tensors clip_by_value(const Tensors& xs, const Bound& min, const Bound& max) {
  if (!min && !max) fail("clip_by_value: at least one bound is needed");
  Tensors results;
  for (const Tensor& x : xs) results.push_back(clip_by_value(x, min, max));
  return results;
}

Tensor clip_by_norm(const Located<Tensor>& x, double max_norm, const NormClipOptions& options) {
  return clip_by_norm(Tensors{x}, max_norm, options)[0];
}

Tensors clip_by_norm(const Tensors& xs, double max_norm, const NormClipOptions& options) {
  const ExactScope exact;
  const double p = options.norm_type;
  if (p == 0 || !(p > lowest_value<double>))
    fail("clip_by_norm: norm_type must be +inf or a nonzero number, got {}", p);
  const Tensor norm = joint_norm(xs, p, norm_dtype("clip_by_norm", xs));
  if (options.error_if_nonfinite) {
    ensure(is_finite(norm),
           "clip_by_norm: the norm is not finite; without error_if_nonfinite it is used as it is");
  }
  const Tensor factor = max_norm / (norm + 1e-6);
  return scaled(xs, where(factor < 1, factor, 1));
}

Tensors clip_by_global_norm(const Tensors& xs, double clip_norm) {
  const ExactScope exact;
  if (!(clip_norm > 0)) fail("clip_by_global_norm: clip_norm must be positive, got {}", clip_norm);
  const Tensor norm = joint_norm(xs, 2, norm_dtype("clip_by_global_norm", xs));
  return scaled(xs, clip_norm / where(norm >= clip_norm, norm, clip_norm));
}

}  // namespace engine
