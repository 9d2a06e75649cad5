#include "engine/nn/init.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"

namespace engine::init {
namespace {

using detail::fail;

double fan_of(const Shape& shape, Fan fan) {
  if (shape.empty()) return 1;
  const Dim kernel = shape.size() > 2 ? Shape(shape.begin() + 2, shape.end()).count() : 1;
  return static_cast<double>(max(shape[fan == Fan::in && shape.size() > 1 ? 1 : 0] * kernel, 1).value());
}

double checked_spread(double spread) {
  if (!(spread >= 0) || !std::isfinite(spread))
    fail("an initialiser's scale, sigma or gain must be finite and not negative, got {}", spread);
  return spread;
}

Initializer with_variance(bool is_uniform, std::function<double(const Shape&)> variance) {
  return [=](const Shape& shape, Generator& random) {
    return (is_uniform ? uniform(std::sqrt(3 * variance(shape))) : normal(std::sqrt(variance(shape))))(
        shape, random);
  };
}

Initializer xavier(bool is_uniform, double gain) {
  return with_variance(is_uniform, [gain = checked_spread(gain)](const Shape& shape) {
    return 2 * gain * gain / (fan_of(shape, Fan::in) + fan_of(shape, Fan::out));
  });
}

Initializer he(bool is_uniform, double slope, Fan fan) {
  return with_variance(is_uniform,
                       [=](const Shape& shape) { return 2 / ((1 + slope * slope) * fan_of(shape, fan)); });
}

/// Gram-Schmidt on the rows. The second round removes what rounding left of the first.
void orthonormalize(const Tensor& matrix) {
  for (std::int64_t i = 0; i < matrix.dim(0).value(); ++i) {
    const Tensor done = slice(matrix, 0, 0, i);
    Tensor row = select(matrix, 0, i);
    for (int round = 0; round < 2; ++round) row = row - matmul(matmul(done, row), done);
    select(matrix, 0, i).copy_from(row / sqrt(sum(square(row))));
  }
}

}  // namespace

Initializer constant(double value) { return from(Tensor::scalar(value)); }

Initializer from(const Tensor& values) {
  return [values](const Shape& shape, Generator&) { return broadcast_to(values, shape); };
}

Initializer uniform(double scale) {
  if (checked_spread(scale) == 0) return zeros();
  return [scale](const Shape& shape, Generator& random) { return random.uniform(shape, -scale, scale); };
}

Initializer normal(double sigma, double mean) {
  return [sigma = checked_spread(sigma), mean](const Shape& shape, Generator& random) {
    return random.normal(shape, mean, sigma);
  };
}

Initializer truncated_normal(double sigma, double mean) {
  return [sigma = checked_spread(sigma), mean](const Shape& shape, Generator& random) {
    Tensor values = random.normal(shape);
    while (any(abs(values) > 2).item<bool>()) values = where(abs(values) > 2, random.normal(shape), values);
    return values * sigma + mean;
  };
}

Initializer xavier_uniform(double gain) { return xavier(true, gain); }
Initializer xavier_normal(double gain) { return xavier(false, gain); }
Initializer he_uniform(double negative_slope, Fan fan) { return he(true, negative_slope, fan); }
Initializer he_normal(double negative_slope, Fan fan) { return he(false, negative_slope, fan); }

Initializer orthogonal(double gain) {
  return [gain = checked_spread(gain)](const Shape& shape, Generator& random) {
    if (shape.size() < 2) fail("an orthogonal parameter needs two or more axes, got {}", shape);
    const Dim rest = Shape(shape.begin() + 1, shape.end()).count();
    const Tensor matrix = random.normal({min(shape[0], rest), max(shape[0], rest)});
    orthonormalize(matrix);
    return reshape(matrix.dim(0) == shape[0] ? matrix : transpose(matrix), shape) * gain;
  };
}

}  // namespace engine::init
