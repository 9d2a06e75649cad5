// Pooling to a given size. Window i of an axis goes from floor(i * size / count) to ceil((i + 1) * size /
// count).
#include "engine/ops/convolution.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/families.hpp"
#include "ops/interpolation.hpp"
#include "ops/shaping.hpp"

namespace engine {

using namespace detail;

namespace {

/// As [taps, count]. A shorter window repeats its last element, with no weight.
Neighbours adaptive_windows(const Dim& size, const Dim& count) {
  const Tensor starts = floor_div(arange(count) * as_scalar(size), as_scalar(count));
  const Tensor ends =
      floor_div((arange(count) + 1) * as_scalar(size) + as_scalar(count - 1), as_scalar(count));
  const Dim taps = min(size, (size + count - 1) / count + (size / count * count == size ? 0 : 1));
  const Tensor positions = starts + unsqueeze(arange(taps), {1});
  return {minimum(positions, ends - 1), cast(positions < ends, DType::float64) / (ends - starts)};
}

Tensor largest_along(const Tensor& x, std::int64_t axis) {
  return gather_elements(x, argmax(x, axis, true), axis);  // of equal ones the first gets the gradient
}

Tensor adaptive_pool(Tensor x, const Shape& sizes, bool is_max) {
  if (sizes.empty() || sizes.size() > x.rank())
    fail("adaptive pooling: the sizes {} do not fit {}", sizes, x.type());
  const std::size_t first = x.rank() - sizes.size();
  Ints kernel;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const Dim& size = x.shape()[first + i];
    if ((-min(size, sizes[i])).is_nonnegative())
      fail("adaptive pooling: sizes must be positive, got {} for {}", sizes, x.type());
    if (const Dim width = size / sizes[i]; width.is_static() && width * sizes[i] == size)
      kernel.push_back(width.value());
  }
  if (!is_max && sizes == Shape(sizes.size(), 1)) return mean(x, axes_from(first, x), true);
  if (first == 2 && kernel.size() == sizes.size()) return is_max ? max_pool(x, kernel) : avg_pool(x, kernel);

  const DType dtype = is_max ? x.dtype() : as_floating(x).dtype();
  for (auto axis = static_cast<std::int64_t>(x.rank()); axis-- > static_cast<std::int64_t>(first);) {
    const Neighbours windows = adaptive_windows(x.dim(axis), sizes[axis - first]);
    x = is_max ? squeeze(largest_along(gather(x, windows.indices, axis), axis), {axis})
               : blend(widened(as_floating(x)), windows, axis);
  }
  return cast(x, dtype);
}

}  // namespace

Tensor adaptive_avg_pool(const Located<Tensor>& x, const Shape& sizes) {
  return adaptive_pool(x, sizes, false);
}
Tensor adaptive_max_pool(const Located<Tensor>& x, const Shape& sizes) {
  return adaptive_pool(x, sizes, true);
}

}  // namespace engine
