#include "ops/interpolation.hpp"

#include <cmath>

#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/interpolation.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/families.hpp"
#include "ops/shaping.hpp"
#include "trace/mode.hpp"

namespace engine {
namespace detail {
namespace {

using Grid = Resizer::Grid;
using Rounding = Resizer::Rounding;

Tensor as_real(const Dim& size) { return as_scalar(size, DType::float64); }

/// The simplest fraction that rounds to this scale, so that 0.7 times 10 is 7, and a size stays an
/// expression.
std::pair<Dim, Dim> as_fraction(float scale) {
  if (!(scale > 0) || scale > 1 << 20) fail("the scale {} is out of range", scale);
  std::array<double, 2> numerators{0, 1};
  std::array<double, 2> denominators{1, 0};
  for (double rest = scale; static_cast<float>(numerators[1] / denominators[1]) != scale;
       rest = 1 / (rest - std::floor(rest))) {
    numerators = {numerators[1], std::floor(rest) * numerators[1] + numerators[0]};
    denominators = {denominators[1], std::floor(rest) * denominators[1] + denominators[0]};
  }
  return {convert<std::int64_t>(numerators[1]), convert<std::int64_t>(denominators[1])};
}

/// Where in the input each output position lies.
Tensor source_coordinates(Grid grid, const Dim& input, const ResizedAxis& each) {
  const Tensor y = arange(each.size, DType::float64);
  if (grid == Grid::asymmetric) return y * each.loss / each.gain;
  if (grid == Grid::align_corners || grid == Grid::tf_crop_and_resize) {
    Tensor spread = y * as_real(input - 1) / as_real(max(each.size - 1, 1));
    if (grid == Grid::align_corners) return spread;
    return each.crop_start * as_real(input - 1) +
           where(as_real(each.size) > 1, spread, as_real(input - 1) / 2) * (each.crop_end - each.crop_start);
  }
  Tensor centres = (y + 0.5) * each.loss / each.gain;
  if (grid == Grid::tf_half_pixel_for_nn) return centres;
  if (grid == Grid::pytorch_half_pixel) return where(as_real(each.size) > 1, centres - 0.5, 0);
  return grid == Grid::half_pixel
             ? centres - 0.5
             : centres - 0.5 + (as_real(input) - as_real(each.size) * each.loss / each.gain) / 2;
}

Tensor nearest_position(Rounding rounding, const Tensor& at, const ResizedAxis& each) {
  switch (rounding) {
    case Rounding::round_prefer_floor: return ceil(at - 0.5);
    case Rounding::round_prefer_ceil: return floor(at + 0.5);
    case Rounding::floor: return floor(at);
    case Rounding::ceil: return ceil(at);
    default: return where(each.gain < each.loss, ceil(at), floor(at));
  }
}

Neighbours filter_taps(const Resizer& how, const Tensor& at, const ResizedAxis& each) {
  if (!how.antialias) return neighbours_of(at, how.cubic);
  const int support = how.cubic ? 2 : 1;
  const Dim reach =
      each.fraction
          ? (support * each.fraction->second + each.fraction->first - 1) / max(each.fraction->first, 1)
          : tensor_as_sizes(cast(ceil(support * each.loss / each.gain), DType::int64))[0];
  return neighbours_of(at, how.cubic, minimum(each.gain / each.loss, 1), 2 * max(reach, support));
}

bool only_repeats(const Resizer& how, const ResizedAxis& each) {
  if (!how.nearest || !each.fraction || each.fraction->second == 0) return false;
  const bool keeps_phase = how.grid == Grid::asymmetric
                               ? how.nearest == Rounding::floor || how.nearest == Rounding::by_direction
                               : (how.grid == Grid::half_pixel || how.grid == Grid::pytorch_half_pixel) &&
                                     *how.nearest <= Rounding::round_prefer_ceil;
  const auto& [gain, loss] = *each.fraction;
  return keeps_phase && gain / loss * loss == gain;
}

Tensor resized_along(const Resizer& how, const Tensor& x, const ResizedAxis& each) {
  const Dim& input = x.dim(each.axis);
  const Tensor at = source_coordinates(how.grid, input, each);
  Tensor y;
  if (how.nearest) {
    const Tensor positions = cast(nearest_position(*how.nearest, at, each), DType::int64);
    y = gather(x, index_within(positions, input, Border::edge), each.axis);
  } else {
    Neighbours near = filter_taps(how, at, each);
    if (how.excludes_outside) near = zero_outside(near, input);
    if (how.excludes_outside || how.antialias) near.weights = near.weights / sum(near.weights, {0}, true);
    y = blend(x, {index_within(near.indices, input, Border::edge), near.weights}, each.axis);
  }
  if (!each.crop_start.defined()) return y;
  return masked_fill(y, aligned_at((at < 0) | (at > as_real(input - 1)), y, each.axis), how.outside);
}

}  // namespace

Neighbours neighbours_of(const Tensor& coordinates, std::optional<double> cubic, const Tensor& scale,
                         const std::optional<Dim>& count) {
  const Dim width = count.value_or(cubic ? 4 : 2);
  const Tensor at = unsqueeze(coordinates, {0});
  const Tensor steps = aligned_at(arange(width, at.dtype()) - as_scalar(width / 2 - 1, at.dtype()), at, 0);
  const Tensor indices = floor(at) + steps;
  // The sign comes from the step, so that a coordinate on a pixel has the slope towards the next.
  Tensor distance = (steps - (at - floor(at))) * where(steps > 0, 1, -1);
  if (scale.defined()) distance = distance * scale;
  if (!cubic) return {indices, where(distance <= 1, 1 - distance, 0)};
  const double a = *cubic;
  const Tensor far = ((distance - 5) * distance + 8) * distance * a - 4 * a;
  return {indices, where(distance <= 1, (distance * (a + 2) - (a + 3)) * square(distance) + 1,
                         where(distance <= 2, far, 0))};
}

Tensor blend(const Tensor& x, const Neighbours& neighbours, std::int64_t axis) {
  const Shape shape = broadcast_shapes(neighbours.indices.shape(), neighbours.weights.shape());
  return apply_one(builtin(op::weighted_gather),
                   {x, broadcast_to(cast(neighbours.indices, DType::int64), shape),
                    broadcast_to(cast(neighbours.weights, x.dtype()), shape)},
                   {attr::axis(axis)});
}

Neighbours zero_outside(const Neighbours& neighbours, const Dim& size) {
  const Tensor within = index_within(neighbours.indices, size, Border::edge);
  return {within, where(within == neighbours.indices, neighbours.weights, 0)};
}

ResizedAxis ResizedAxis::by_fraction(std::int64_t axis, const Dim& size, const Dim& gain, const Dim& loss) {
  return {axis, size, as_real(gain), as_real(loss), std::pair(gain, loss)};
}

ResizedAxis ResizedAxis::by_scale(const Tensor& x, std::int64_t axis, float scale) {
  const auto [gain, loss] = as_fraction(scale);
  return by_fraction(axis, x.dim(axis) * gain / loss, gain, loss);
}

Tensor Resizer::operator()(const Tensor& input, std::vector<ResizedAxis> axes) const {
  const ExactScope exact;
  Tensor x = nearest ? input : widened(as_floating(input));
  for (ResizedAxis& each : axes) each.axis = static_cast<std::int64_t>(x.shape().axis(each.axis));
  // The last axis costs most for each element, so it is resized where the tensor is smallest.
  const auto grows = [](const ResizedAxis& each) {
    return !each.fraction || !(each.fraction->second - each.fraction->first).is_nonnegative();
  };
  std::ranges::reverse(std::ranges::stable_partition(axes, std::not_fn(grows)));
  Shape repeats(x.rank(), 1);
  for (const ResizedAxis& each : axes) {
    if (only_repeats(*this, each)) {
      repeats[each.axis] = repeats[each.axis] * (each.fraction->first / each.fraction->second);
    } else if (each.crop_start.defined() || !each.fraction || each.fraction->first != each.fraction->second) {
      x = resized_along(*this, x, each);
    }
  }
  x = repeated(x, repeats);
  return cast(nearest || is_floating(input.dtype()) ? x : round(x), input.dtype());
}

}  // namespace detail

using namespace detail;

Tensor interpolate(const Located<Tensor>& x, const InterpolateOptions& options) {
  if (options.size.empty() == options.scale_factor.empty())
    fail("interpolate needs either size or scale_factor");
  const bool blends = options.mode == Interpolation::linear || options.mode == Interpolation::cubic;
  if (!blends && (options.align_corners || options.antialias))
    fail("interpolate: align_corners and antialias are for the modes linear and cubic");
  if (options.align_corners && options.antialias) fail("interpolate: antialias cannot align the corners");
  std::vector<double> scales = options.scale_factor;
  if (scales.size() == 1 && x.rank() > 3) scales.resize(x.rank() - 2, scales[0]);
  const std::int64_t count = std::ssize(scales) + std::ssize(options.size);
  if (count > std::ssize(x.shape())) fail("interpolate: {} does not have {} axes", x.type(), count);

  std::vector<ResizedAxis> axes;
  for (std::int64_t i = 0, axis = -count; axis < 0; ++i, ++axis) {
    axes.push_back(scales.empty()
                       ? ResizedAxis::by_fraction(axis, options.size[i], options.size[i], x.dim(axis))
                       : ResizedAxis::by_scale(x, axis, static_cast<float>(scales[i])));
    if ((-min(axes.back().size, x.dim(axis))).is_nonnegative())
      fail("interpolate: sizes must be positive, but axis {} goes from {} to {}", axis, x.dim(axis),
           axes.back().size);
  }
  Resizer resizer{.antialias = options.antialias, .excludes_outside = options.antialias};
  if (options.align_corners) resizer.grid = Grid::align_corners;
  if (options.mode == Interpolation::nearest) resizer = {Grid::asymmetric, Rounding::floor};
  if (options.mode == Interpolation::nearest_exact) resizer.nearest = Rounding::round_prefer_ceil;
  if (options.mode == Interpolation::cubic) resizer.cubic = options.antialias ? -0.5 : -0.75;
  return resizer(x, axes);
}

}  // namespace engine
