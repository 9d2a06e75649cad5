// The less common functions of real numbers.
#include <cmath>
#include "engine/ops/elementwise.hpp"

#include "ops/families.hpp"

namespace engine {
namespace detail {
namespace {

/// dy over the squared distance from the origin. At the origin the gradient is zero.
Tensor over_squared_radius(G g) {
  const Tensor squared = square(widened(g.x(0))) + square(widened(g.x(1)));
  return where(squared == 0, 0, g.dy() / where(squared == 0, 1, squared));
}

}  // namespace

Ops transcendental_ops() {
  using enum Accepts;
  return {
      elementwise_op<1, floats>(
          "tan", "tangent", [](auto x) { return std::tan(x); },
          per_input({[](G g) { return g.dy() * (1 + square(g.y())); }})),
      elementwise_op<1, floats>(
          "asin", "inverse sine", [](auto x) { return std::asin(x); },
          per_input({[](G g) { return g.dy() / sqrt(1 - square(g.x())); }})),
      elementwise_op<1, floats>(
          "acos", "inverse cosine", [](auto x) { return std::acos(x); },
          per_input({[](G g) { return -g.dy() / sqrt(1 - square(g.x())); }})),
      elementwise_op<1, floats>(
          "atan", "inverse tangent", [](auto x) { return std::atan(x); },
          per_input({[](G g) { return g.dy() / (1 + square(g.x())); }})),
      elementwise_op<2, floats>(
          "atan2", "the angle of the point with the y and x given",
          [](auto y, auto x) { return std::atan2(y, x); },
          per_input({[](G g) { return over_squared_radius(g) * g.x(1); },
                     [](G g) { return over_squared_radius(g) * -g.x(0); }})),
      elementwise_op<1, floats>(
          "sinh", "hyperbolic sine", [](auto x) { return std::sinh(x); },
          per_input({[](G g) { return g.dy() * cosh(g.x()); }})),
      elementwise_op<1, floats>(
          "cosh", "hyperbolic cosine", [](auto x) { return std::cosh(x); },
          per_input({[](G g) { return g.dy() * sinh(g.x()); }})),
      elementwise_op<1, floats>(
          "asinh", "inverse hyperbolic sine", [](auto x) { return std::asinh(x); },
          per_input({[](G g) { return g.dy() / cosh(g.y()); }})),
      elementwise_op<1, floats>(
          "acosh", "inverse hyperbolic cosine", [](auto x) { return std::acosh(x); },
          per_input({[](G g) { return g.dy() / sinh(g.y()); }})),
      elementwise_op<1, floats>(
          "atanh", "inverse hyperbolic tangent", [](auto x) { return std::atanh(x); },
          per_input({[](G g) { return g.dy() / (1 - square(g.x())); }})),
      elementwise_op<1, floats>(
          "expm1", "exp(x) - 1, accurate near 0", [](auto x) { return std::expm1(x); },
          per_input({[](G g) { return g.dy() * exp(g.x()); }})),
      elementwise_op<1, floats>(
          "log1p", "log(1 + x), accurate near 0", [](auto x) { return std::log1p(x); },
          per_input({[](G g) { return g.dy() / (1 + g.x()); }})),
  };
}

}  // namespace detail

using namespace detail;

Tensor tan(const Located<Tensor>& x) { return apply_one(builtin(op::tan), {as_floating(x)}); }
Tensor asin(const Located<Tensor>& x) { return apply_one(builtin(op::asin), {as_floating(x)}); }
Tensor acos(const Located<Tensor>& x) { return apply_one(builtin(op::acos), {as_floating(x)}); }
Tensor atan(const Located<Tensor>& x) { return apply_one(builtin(op::atan), {as_floating(x)}); }
Tensor sinh(const Located<Tensor>& x) { return apply_one(builtin(op::sinh), {as_floating(x)}); }
Tensor cosh(const Located<Tensor>& x) { return apply_one(builtin(op::cosh), {as_floating(x)}); }
Tensor asinh(const Located<Tensor>& x) { return apply_one(builtin(op::asinh), {as_floating(x)}); }
Tensor acosh(const Located<Tensor>& x) { return apply_one(builtin(op::acosh), {as_floating(x)}); }
Tensor atanh(const Located<Tensor>& x) { return apply_one(builtin(op::atanh), {as_floating(x)}); }
Tensor expm1(const Located<Tensor>& x) { return apply_one(builtin(op::expm1), {as_floating(x)}); }
Tensor log1p(const Located<Tensor>& x) { return apply_one(builtin(op::log1p), {as_floating(x)}); }

}  // namespace engine
