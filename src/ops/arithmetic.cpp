#include <cmath>
#include <numbers>

#include "engine/ops/elementwise.hpp"
#include "ops/families.hpp"
#include "ops/scalar_math.hpp"

namespace engine {
namespace detail {
namespace {

template <class T>
T negated(T x) {
  return static_cast<T>(-wrapping(x));
}

/// Whether an integer divisor is -1, for which the hardware's division can overflow.
template <class T>
bool is_minus_one(T divisor) {
  if (divisor == 0) throw ValueError("an integer is divided by zero");
  return std::is_signed_v<T> && divisor == static_cast<T>(-1);
}

template <class T>
T truncated_quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return is_minus_one(b) ? negated(a) : static_cast<T>(a / b);
  } else {
    return std::trunc(a / b);
  }
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return is_minus_one(b) ? T{0} : static_cast<T>(a % b);
  } else {
    // A small quotient times b is exact in double, which is several times faster than the library.
    const double quotient = static_cast<double>(a) / b;
    if (sizeof(T) == sizeof(double) || !(std::abs(quotient) < 0x1p28) || std::isinf(b))
      return std::fmod(a, b);
    return std::copysign(static_cast<T>(a - static_cast<std::int32_t>(quotient) * static_cast<double>(b)), a);
  }
}

template <class T>
T floored_remainder(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  return remainder != 0 && is_negative(remainder) != is_negative(b) ? static_cast<T>(remainder + b)
                                                                    : remainder;
}

template <class T>
T floored_quotient(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  const bool rounded_up = remainder != 0 && is_negative(remainder) != is_negative(b);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(truncated_quotient(a, b) - (rounded_up ? 1 : 0));
  } else {
    // Not floor(a / b), which can round up to the next whole number.
    return b == 0 ? a / b : std::round((a - remainder) / b) - (rounded_up ? 1 : 0);
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    const bool is_unit = base == 1 || (is_negative(base) && negated(base) == 1);
    if (is_negative(exponent) && !is_unit) return 0;
    std::uint64_t result = 1;
    for (std::uint64_t factor = wrapping(base), bits = wrapping(exponent); bits != 0;
         bits >>= 1, factor *= factor) {
      if ((bits & 1) != 0) result *= factor;
    }
    return static_cast<T>(result);
  } else {
    return std::pow(base, exponent);
  }
}

template <class T>
T magnitude(T x) {
  if constexpr (std::is_integral_v<T>) {
    return is_negative(x) ? negated(x) : x;
  } else {
    return std::abs(x);
  }
}

/// Ties share the gradient.
Tensor unless_beaten(const Tensor& is_beaten, G g) {
  return where(is_beaten, 0, where(g.x(0) == g.x(1), g.dy() * 0.5, g.dy()));
}

Tensor base_gradient(G g) { return g.dy() * g.x(1) * pow(g.x(0), where(g.x(1) == 0, 0, g.x(1) - 1)); }
Tensor exponent_gradient(G g) {
  const Tensor is_flat = logical_or(g.x(0) < 0, logical_and(g.x(0) == 0, g.x(1) >= 0));
  return g.dy() * g.y() * log(where(is_flat, 1, g.x(0)));
}

Tensor apply_rounding(const Op& op, const Tensor& x) {
  return is_floating(x.dtype()) ? apply_one(op, {x}) : x;
}

}  // namespace

Ops arithmetic_ops() {
  using enum Accepts;
  const auto passed = [](G g) { return g.dy(); };
  const auto opposite = [](G g) { return -g.dy(); };
  const GradientRule flat = per_input({});
  return {
      elementwise_op<2, numbers>(
          "add", "a + b", [](auto a, auto b) { return wrapping(a) + wrapping(b); },
          per_input({passed, passed})),
      elementwise_op<2, numbers>(
          "sub", "a - b", [](auto a, auto b) { return wrapping(a) - wrapping(b); },
          per_input({passed, opposite})),
      elementwise_op<2, numbers>(
          "mul", "a * b", [](auto a, auto b) { return wrapping(a) * wrapping(b); },
          per_input({[](G g) { return g.dy() * g.x(1); }, [](G g) { return g.dy() * g.x(0); }})),
      elementwise_op<2, floats>(
          "div", "a / b", [](auto a, auto b) { return a / b; },
          per_input({[](G g) { return g.dy() / g.x(1); }, [](G g) { return -(g.dy() / g.x(1) * g.y()); }})),
      elementwise_op<2, numbers>(
          "trunc_div", "a / b rounded towards zero", [](auto a, auto b) { return truncated_quotient(a, b); },
          flat),
      elementwise_op<2, numbers>(
          "floor_div", "a / b rounded down", [](auto a, auto b) { return floored_quotient(a, b); }, flat),
      elementwise_op<2, numbers>(
          "fmod", "remainder with the sign of a", [](auto a, auto b) { return truncated_remainder(a, b); },
          per_input({passed, [](G g) { return -g.dy() * trunc_div(g.x(0), g.x(1)); }})),
      elementwise_op<2, numbers>(
          "mod", "remainder with the sign of b", [](auto a, auto b) { return floored_remainder(a, b); },
          per_input({passed, [](G g) { return -g.dy() * engine::floor_div(g.x(0), g.x(1)); }})),
      elementwise_op<2, numbers>(
          "pow", "a to the power b", [](auto a, auto b) { return power(a, b); },
          per_input({base_gradient, exponent_gradient})),
      elementwise_op<2, any>(
          "maximum", "the larger, or NaN", [](auto a, auto b) { return larger(a, b); },
          per_input({[](G g) { return unless_beaten(g.x(0) < g.x(1), g); },
                     [](G g) { return unless_beaten(g.x(1) < g.x(0), g); }})),
      elementwise_op<2, any>(
          "minimum", "the smaller, or NaN", [](auto a, auto b) { return smaller(a, b); },
          per_input({[](G g) { return unless_beaten(g.x(0) > g.x(1), g); },
                     [](G g) { return unless_beaten(g.x(1) > g.x(0), g); }})),
      elementwise_op<1, numbers>(
          "neg", "-x", [](auto x) { return negated(x); }, per_input({opposite})),
      elementwise_op<1, numbers>(
          "abs", "absolute value", [](auto x) { return magnitude(x); },
          per_input({[](G g) { return g.dy() * sign(g.x()); }})),
      elementwise_op<1, numbers>(
          "sign", "-1, 0 or 1",
          []<class T>(T x) { return x > 0            ? T{1}
                                    : is_negative(x) ? static_cast<T>(-1)
                                                     : x; }, flat),
      elementwise_op<1, floats>(
          "floor", "rounds down", [](auto x) { return std::floor(x); }, flat),
      elementwise_op<1, floats>(
          "ceil", "rounds up", [](auto x) { return std::ceil(x); }, flat),
      elementwise_op<1, floats>(
          "round", "rounds to nearest, halves to even", [](auto x) { return std::nearbyint(x); }, flat),
      elementwise_op<1, floats>(
          "sqrt", "square root", [](auto x) { return std::sqrt(x); },
          per_input({[](G g) { return g.dy() * 0.5 / g.y(); }})),
      elementwise_op<1, floats>(
          "exp", "e to the power x", [](auto x) { return std::exp(x); },
          per_input({[](G g) { return g.dy() * g.y(); }})),
      elementwise_op<1, floats>(
          "log", "natural logarithm", [](auto x) { return std::log(x); },
          per_input({[](G g) { return g.dy() / g.x(); }})),
      elementwise_op<1, floats>(
          "sin", "sine", [](auto x) { return std::sin(x); },
          per_input({[](G g) { return g.dy() * cos(g.x()); }})),
      elementwise_op<1, floats>(
          "cos", "cosine", [](auto x) { return std::cos(x); },
          per_input({[](G g) { return -g.dy() * sin(g.x()); }})),
      elementwise_op<1, floats>(
          "erf", "error function", [](auto x) { return std::erf(x); },
          per_input({[](G g) { return g.dy() * (exp(-square(g.x())) * (2 * std::numbers::inv_sqrtpi)); }})),
  };
}

}  // namespace detail

using namespace detail;

Tensor add(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::add), a, b);
}
Tensor sub(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::sub), a, b);
}
Tensor mul(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::mul), a, b);
}
Tensor trunc_div(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::trunc_div), a, b);
}
Tensor floor_div(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::floor_div), a, b);
}
Tensor fmod(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::fmod), a, b);
}
Tensor mod(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::mod), a, b);
}
Tensor pow(const Located<TensorLike>& base, const TensorLike& exponent) {
  return apply_promoted(builtin(op::pow), base, exponent);
}
Tensor maximum(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::maximum), a, b);
}
Tensor minimum(const Located<TensorLike>& a, const TensorLike& b) {
  return apply_promoted(builtin(op::minimum), a, b);
}

Tensor div(const Located<TensorLike>& a, const TensorLike& b) {
  const DType promoted = promoted_dtype(a, b);
  return apply_promoted(builtin(op::div), a, b, is_floating(promoted) ? promoted : DType::float32);
}

Tensor neg(const Located<Tensor>& x) { return apply_one(builtin(op::neg), {x}); }
Tensor abs(const Located<Tensor>& x) { return apply_one(builtin(op::abs), {x}); }
Tensor sign(const Located<Tensor>& x) { return apply_one(builtin(op::sign), {x}); }
Tensor square(const Located<Tensor>& x) { return x * x; }
Tensor floor(const Located<Tensor>& x) { return apply_rounding(builtin(op::floor), x); }
Tensor ceil(const Located<Tensor>& x) { return apply_rounding(builtin(op::ceil), x); }
Tensor round(const Located<Tensor>& x) { return apply_rounding(builtin(op::round), x); }
Tensor sqrt(const Located<Tensor>& x) { return apply_one(builtin(op::sqrt), {as_floating(x)}); }
Tensor exp(const Located<Tensor>& x) { return apply_one(builtin(op::exp), {as_floating(x)}); }
Tensor log(const Located<Tensor>& x) { return apply_one(builtin(op::log), {as_floating(x)}); }
Tensor sin(const Located<Tensor>& x) { return apply_one(builtin(op::sin), {as_floating(x)}); }
Tensor cos(const Located<Tensor>& x) { return apply_one(builtin(op::cos), {as_floating(x)}); }
Tensor erf(const Located<Tensor>& x) { return apply_one(builtin(op::erf), {as_floating(x)}); }

}  // namespace engine
