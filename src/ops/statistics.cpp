// Reductions and searches that are compositions of others.
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/parameter.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/families.hpp"
#include "ops/formulas.hpp"
#include "ops/gradients.hpp"
#include "ops/shaping.hpp"
#include "trace/recorder.hpp"

namespace engine {

using namespace detail;

namespace {

/// Stable sorts by each column, from the last to the first.
Tensor lexical_order(const Tensor& rows) {
  if (rows.dim(1) == 1) return argsort(flatten(rows));
  const auto sort_by_next = [&](const Tensors& state) {
    const Tensor column = gather(rows, state[0] - 1, 1);
    return Tensors{state[0] - 1, gather(state[1], argsort(gather(column, state[1])))};
  };
  return loop([](const Tensors& state) { return state[0] > 0; }, sort_by_next,
              {as_scalar(rows.dim(1)), arange(rows.dim(0))})[1];
}

Tensor wide_variance(const Tensor& given, const Ints& axes, bool keep_dims, double correction) {
  const Tensor x = widened(given);
  return sum(square(x - mean(x, axes, true)), axes, keep_dims) /
         maximum(count_along(x, axes) - correction, 0);
}

}  // namespace

Tensor var(const Located<Tensor>& x, const Ints& axes, bool keep_dims, double correction) {
  const ExactScope exact;
  const Tensor real = as_floating(x);
  return cast(wide_variance(real, axes, keep_dims, correction), real.dtype());
}

Tensor stddev(const Located<Tensor>& x, const Ints& axes, bool keep_dims, double correction) {
  const ExactScope exact;
  const Tensor real = as_floating(x);
  return cast(norm_from_powers(wide_variance(real, axes, keep_dims, correction), 2), real.dtype());
}

Tensor logsumexp(const Located<Tensor>& x, const Ints& axes, bool keep_dims) {
  const ExactScope exact;
  const Tensor real = as_floating(x);
  const Tensor wide = widened(real);
  const Tensor peak = stop_gradient(amax(wide, axes, true));
  const Tensor shift = where(is_finite(peak), peak, 0);
  const Tensor total = sum(exp(wide - shift), axes, keep_dims);
  return cast(log(total) + reshape(shift, total.shape()), real.dtype());
}

Tensor diff(const Located<Tensor>& x, std::int64_t axis) {
  const Tensor later = slice(x, axis, 1);
  return later - reshape(slice(x, axis, 0, -1), later.shape());
}

Tensor sort(const Located<Tensor>& x, std::int64_t axis, bool descending) {
  return gather_elements(x, argsort(x, axis, descending), axis);
}

/// A binary search for all the values at once. The state is the length of their ranges, and where each
/// starts.
Tensor searchsorted(const Located<Tensor>& sorted, const Tensor& values, bool right) {
  if (sorted.rank() != 1) fail("searchsorted: expected a sorted vector, got {}", sorted.type());
  const ExactScope exact;
  const auto halve = [&](const Tensors& state) {
    const Tensor half = floor_div(state[0] + 1, 2);
    const Tensor probe = gather(sorted, state[1] + (half - 1));
    // NaN sorts last.
    const Tensor goes_after = right ? (probe <= values) | (values != values)
                                    : (probe < values) | ((values != values) & (probe == probe));
    return Tensors{state[0] - half, where(goes_after, state[1] + half, state[1])};
  };
  return loop([](const Tensors& state) { return state[0] > 0; }, halve,
              {as_scalar(sorted.dim(0)), zeros(values.shape(), DType::int64)})[1];
}

Unique unique(const Located<Tensor>& x, std::optional<std::int64_t> axis) {
  const Tensor slices = axis ? move_axis(x, *axis, 0) : flatten(x);
  const Dim& count = slices.dim(0);
  const Tensor rows = reshape(slices, {count, with_axis(slices.shape(), 0, {}).count()});
  const Tensor order = lexical_order(rows);
  const Tensor sorted = gather(rows, order);
  const Tensor is_first = (arange(count) == 0) | any(sorted != gather(sorted, arange(count) - 1), {1});
  const Tensor starts = flat_nonzero(is_first);
  const Tensor indices = gather(order, starts);
  const Tensor inverse = scatter_elements(order, order, cumsum(is_first) - 1);
  return {axis ? gather(x, indices, *axis) : gather(slices, indices), indices,
          axis ? inverse : reshape(inverse, x.shape()),
          slice(concat({starts, sizes_as_tensor({count})}), 0, 1) - starts};
}

}  // namespace engine
