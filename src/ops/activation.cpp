#include "engine/ops/activation.hpp"

#include <cmath>
#include <numbers>

#include "engine/ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/scalar_math.hpp"

namespace engine {
namespace detail {
namespace {

template <class T>
T logistic(T x) {
  return 1 / (1 + std::exp(-x));
}

template <class T>
T gelu_by_tanh(T x) {
  // (1 + tanh(u)) / 2 is logistic(2u), which does not cancel for negative x.
  const T twice_scale = 2 * std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
  return x * logistic(twice_scale * (x + static_cast<T>(0.044715) * x * x * x));
}

Tensor silu_gradient(G g) {
  const Tensor gate = sigmoid(g.x());
  return g.dy() * (gate * (1 + g.x() * (1 - gate)));
}

Tensor gelu_gradient(G g) { return g.dy() * apply_one(builtin(op::gelu_slope), {widened(g.x())}); }

constexpr double normal_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

template <class T>
T gelu_slope(T x) {
  return std::erfc(-x / std::numbers::sqrt2_v<T>) / 2 +
         x * std::exp(-x * x / 2) * static_cast<T>(normal_peak);
}

Tensor gelu_slope_gradient(G g) {
  const Tensor squared = square(g.x());
  return g.dy() * (exp(squared * -0.5) * (2 - squared) * normal_peak);
}

Tensor gelu_tanh_gradient(G g) {
  const Tensor x = widened(g.x());
  const Tensor linear = x * (2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  const Tensor cubic = linear * square(x) * 0.044715;
  const Tensor gate = sigmoid(linear + cubic);
  return g.dy() * (gate + gate * (1 - gate) * (linear + cubic * 3));
}

Op in_low_precision(Op op) {
  op.precision = Precision::low;
  return op;
}

Tensor apply_with_parameter(const Op& op, const Tensor& x, const TensorLike& parameter) {
  const Tensor real = as_floating(x);
  return apply_promoted(op, real, parameter, real.dtype());
}

}  // namespace

Ops activation_ops() {
  using enum Accepts;
  return {
      in_low_precision(elementwise_op<1, numbers>(
          "relu", "max(x, 0)", []<class T>(T x) { return larger(x, T{0}); },
          per_input({[](G g) { return where(g.y() > 0, g.dy(), 0); }}))),
      elementwise_op<1, numbers>(
          "relu6", "x clamped to [0, 6]", []<class T>(T x) { return smaller(larger(x, T{0}), T{6}); },
          per_input({[](G g) { return where(logical_and(g.x() > 0, g.x() <= 6), g.dy(), 0); }})),
      in_low_precision(elementwise_op<2, floats>(
          "leaky_relu", "x, or slope * x below zero",
          [](auto x, auto slope) { return x < 0 ? slope * x : x; },
          per_input({[](G g) { return where(g.x() > 0, g.dy(), g.dy() * g.x(1)); },
                     [](G g) { return where(g.x() < 0, g.dy() * g.x(), 0); }}))),
      elementwise_op<2, floats>(
          "elu", "x, or alpha * (exp(x) - 1) below zero",
          [](auto x, auto alpha) { return x < 0 ? alpha * std::expm1(x) : x; },
          per_input({[](G g) { return where(g.x() > 0, g.dy(), g.dy() * (g.y() + g.x(1))); },
                     [](G g) { return where(g.x() < 0, g.dy() * elu(g.x()), 0); }})),
      elementwise_op<1, floats>(
          "sigmoid", "1 / (1 + exp(-x))", [](auto x) { return logistic(x); },
          per_input({[](G g) { return g.dy() * (g.y() * (1 - g.y())); }})),
      elementwise_op<1, floats>(
          "tanh", "hyperbolic tangent", [](auto x) { return std::tanh(x); },
          per_input({[](G g) { return g.dy() * (1 - square(g.y())); }})),
      elementwise_op<1, floats>(
          "silu", "x * sigmoid(x)", [](auto x) { return x * logistic(x); }, per_input({silu_gradient})),
      elementwise_op<1, floats>(
          "softplus", "log(1 + exp(x))",
          []<class T>(T x) { return larger(x, T{0}) + std::log1p(std::exp(-std::abs(x))); },
          per_input({[](G g) { return g.dy() * sigmoid(g.x()); }})),
      elementwise_op<1, floats>(
          "gelu", "x times the normal distribution function of x",
          []<class T>(T x) { return x * (std::erfc(-x / std::numbers::sqrt2_v<T>) / 2); },
          per_input({gelu_gradient})),
      elementwise_op<1, floats>(
          "gelu_slope", "the derivative of gelu", [](auto x) { return gelu_slope(x); },
          per_input({gelu_slope_gradient})),
      elementwise_op<1, floats>(
          "gelu_tanh", "gelu approximated by tanh", [](auto x) { return gelu_by_tanh(x); },
          per_input({gelu_tanh_gradient})),
  };
}

}  // namespace detail

using namespace detail;

Tensor relu(const Located<Tensor>& x) { return apply_one(builtin(op::relu), {x}); }
Tensor relu6(const Located<Tensor>& x) { return apply_one(builtin(op::relu6), {x}); }
Tensor leaky_relu(const Located<Tensor>& x, const TensorLike& slope) {
  return apply_with_parameter(builtin(op::leaky_relu), x, slope);
}
Tensor elu(const Located<Tensor>& x, const TensorLike& alpha) {
  return apply_with_parameter(builtin(op::elu), x, alpha);
}
Tensor sigmoid(const Located<Tensor>& x) { return apply_one(builtin(op::sigmoid), {as_floating(x)}); }
Tensor tanh(const Located<Tensor>& x) { return apply_one(builtin(op::tanh), {as_floating(x)}); }
Tensor silu(const Located<Tensor>& x) { return apply_one(builtin(op::silu), {as_floating(x)}); }
Tensor softplus(const Located<Tensor>& x) { return apply_one(builtin(op::softplus), {as_floating(x)}); }
Tensor gelu(const Located<Tensor>& x) { return apply_one(builtin(op::gelu), {as_floating(x)}); }
Tensor gelu_tanh(const Located<Tensor>& x) { return apply_one(builtin(op::gelu_tanh), {as_floating(x)}); }

Tensor hard_sigmoid(const Located<Tensor>& x, double slope, double offset) {
  const Tensor line = x * slope + offset;
  const auto bound = [&](int value) { return TensorLike(value).as(line.dtype()); };
  return apply_one(builtin(op::clamp), {line, bound(0), bound(1)}, {attr::flat_at_bounds(true)});
}

Tensor hard_swish(const Located<Tensor>& x) { return x * hard_sigmoid(x); }

}  // namespace engine
