/// @file
/// Operators that work element by element. Operands broadcast as in NumPy and are promoted to one dtype.
/// Integers wrap around; dividing one by zero is a ValueError. Functions of real numbers turn integers into
/// float32.
#pragma once

#include "engine/ops/tensor_like.hpp"

namespace engine {

/// `a + b`, with broadcasting. Integers wrap around.
Tensor add(const Located<TensorLike>& a, const TensorLike& b);
/// `a - b`, with broadcasting. Integers wrap around.
Tensor sub(const Located<TensorLike>& a, const TensorLike& b);
/// `a * b` element by element, with broadcasting. Integers wrap around.
Tensor mul(const Located<TensorLike>& a, const TensorLike& b);
/// `a / b`, with broadcasting. This is true division: integers give float32.
Tensor div(const Located<TensorLike>& a, const TensorLike& b);
/// `a / b` rounded towards zero, as in C++. Dividing an integer by zero is a ValueError.
Tensor trunc_div(const Located<TensorLike>& a, const TensorLike& b);
/// The remainder of `trunc_div`, which has the sign of `a`.
Tensor fmod(const Located<TensorLike>& a, const TensorLike& b);
/// `a / b` rounded down, as in Python. Dividing an integer by zero is a ValueError.
Tensor floor_div(const Located<TensorLike>& a, const TensorLike& b);
/// The remainder of `floor_div`, which has the sign of `b`.
Tensor mod(const Located<TensorLike>& a, const TensorLike& b);
/// `base` to the power `exponent`. Among integers a negative exponent gives 0, unless the base is 1 or -1.
Tensor pow(const Located<TensorLike>& base, const TensorLike& exponent);
/// The larger of each pair of elements. NaN in either operand gives NaN.
Tensor maximum(const Located<TensorLike>& a, const TensorLike& b);
/// The smaller of each pair of elements. NaN in either operand gives NaN.
Tensor minimum(const Located<TensorLike>& a, const TensorLike& b);

/// `-x`. Unsigned integers wrap around.
Tensor neg(const Located<Tensor>& x);
/// The absolute value of each element.
Tensor abs(const Located<Tensor>& x);
/// -1, 0 or 1 for each element, in x's dtype. NaN stays NaN.
Tensor sign(const Located<Tensor>& x);
/// `x * x`.
Tensor square(const Located<Tensor>& x);
/// Rounds down to a whole number, in x's dtype.
Tensor floor(const Located<Tensor>& x);
/// Rounds up to a whole number, in x's dtype.
Tensor ceil(const Located<Tensor>& x);
/// Rounds to the nearest whole number, in x's dtype. Halves go to the even neighbour.
Tensor round(const Located<Tensor>& x);
/// The square root; NaN below 0.
Tensor sqrt(const Located<Tensor>& x);
/// e to the power x.
Tensor exp(const Located<Tensor>& x);
/// The natural logarithm; -inf at 0, and NaN below.
Tensor log(const Located<Tensor>& x);
/// The sine of x, which is in radians.
Tensor sin(const Located<Tensor>& x);
/// The cosine of x, which is in radians.
Tensor cos(const Located<Tensor>& x);
/// The error function: `2 / sqrt(pi)` times the integral of `exp(-t^2)` from 0 to x.
Tensor erf(const Located<Tensor>& x);
/// The tangent of x, which is in radians.
Tensor tan(const Located<Tensor>& x);
/// The inverse sine, in [-pi/2, pi/2]; NaN outside [-1, 1].
Tensor asin(const Located<Tensor>& x);
/// The inverse cosine, in [0, pi]; NaN outside [-1, 1].
Tensor acos(const Located<Tensor>& x);
/// The inverse tangent, in [-pi/2, pi/2].
Tensor atan(const Located<Tensor>& x);
/// The hyperbolic sine, `(exp(x) - exp(-x)) / 2`.
Tensor sinh(const Located<Tensor>& x);
/// The hyperbolic cosine, `(exp(x) + exp(-x)) / 2`.
Tensor cosh(const Located<Tensor>& x);
/// The inverse hyperbolic sine.
Tensor asinh(const Located<Tensor>& x);
/// The inverse hyperbolic cosine; NaN below 1.
Tensor acosh(const Located<Tensor>& x);
/// The inverse hyperbolic tangent; infinite at -1 and 1, and NaN beyond.
Tensor atanh(const Located<Tensor>& x);
/// `exp(x) - 1`, accurate near 0.
Tensor expm1(const Located<Tensor>& x);
/// `log(1 + x)`, accurate near 0.
Tensor log1p(const Located<Tensor>& x);

/// `1 / sqrt(x)`.
Tensor rsqrt(const Located<Tensor>& x);
/// The logarithm to base 2.
Tensor log2(const Located<Tensor>& x);
/// The logarithm to base 10.
Tensor log10(const Located<Tensor>& x);
/// Rounds towards zero, in x's dtype.
Tensor trunc(const Located<Tensor>& x);
/// The angle of the point (x, y), in [-pi, pi].
Tensor atan2(const Located<TensorLike>& y, const TensorLike& x);
/// `sqrt(a^2 + b^2)`, computed without overflow.
Tensor hypot(const Located<TensorLike>& a, const TensorLike& b);
/// `log(exp(a) + exp(b))`, computed without overflow.
Tensor logaddexp(const Located<TensorLike>& a, const TensorLike& b);
/// The magnitude of `a` with the sign of `b`, where -0 counts as negative.
Tensor copysign(const Located<TensorLike>& a, const TensorLike& b);

/// `a & b`, for integers. For bools use `logical_and`.
Tensor bitwise_and(const Located<TensorLike>& a, const TensorLike& b);
/// `a | b`, for integers. For bools use `logical_or`.
Tensor bitwise_or(const Located<TensorLike>& a, const TensorLike& b);
/// `a ^ b`, for integers. For bools use `logical_xor`.
Tensor bitwise_xor(const Located<TensorLike>& a, const TensorLike& b);
/// `~x`, for integers. For bools use `logical_not`.
Tensor bitwise_not(const Located<Tensor>& x);
/// `a << b`, for integers. A negative amount, or one of the whole width or more, gives 0.
Tensor shift_left(const Located<TensorLike>& a, const TensorLike& b);
/// `a >> b`, keeping the sign. A negative amount, or one of the whole width or more, shifts every bit out.
Tensor shift_right(const Located<TensorLike>& a, const TensorLike& b);
/// Reinterprets the bits of each element as a numeric dtype of the same width.
Tensor bit_cast(const Located<Tensor>& x, DType dtype);

/// A bool tensor of `a == b`, with broadcasting. NaN equals nothing.
Tensor equal(const Located<TensorLike>& a, const TensorLike& b);
/// A bool tensor of `a != b`, with broadcasting. NaN differs from everything.
Tensor not_equal(const Located<TensorLike>& a, const TensorLike& b);
/// A bool tensor of `a < b`, with broadcasting.
Tensor less(const Located<TensorLike>& a, const TensorLike& b);
/// A bool tensor of `a <= b`, with broadcasting.
Tensor less_equal(const Located<TensorLike>& a, const TensorLike& b);
/// A bool tensor of `a > b`, with broadcasting.
Tensor greater(const Located<TensorLike>& a, const TensorLike& b);
/// A bool tensor of `a >= b`, with broadcasting.
Tensor greater_equal(const Located<TensorLike>& a, const TensorLike& b);
/// A bool tensor that is true where x is NaN.
Tensor is_nan(const Located<Tensor>& x);
/// A bool tensor that is true where x is neither infinite nor NaN.
Tensor is_finite(const Located<Tensor>& x);
/// A bool tensor that is true where x is plus or minus infinity.
Tensor is_inf(const Located<Tensor>& x);

/// The options of `is_close` and `allclose`.
struct CloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;  ///< Whether NaN is close to NaN.
};
/// A bool tensor of `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself.
Tensor is_close(const Located<TensorLike>& a, const TensorLike& b, const CloseOptions& options = {});
/// Whether `is_close` holds for every element. It needs data, so in a graph use `all(is_close(a, b))`.
bool allclose(const Located<TensorLike>& a, const TensorLike& b, const CloseOptions& options = {});

/// A bool tensor that is true where both operands are not zero.
Tensor logical_and(const Located<TensorLike>& a, const TensorLike& b);
/// A bool tensor that is true where either operand is not zero.
Tensor logical_or(const Located<TensorLike>& a, const TensorLike& b);
/// A bool tensor that is true where exactly one operand is not zero.
Tensor logical_xor(const Located<TensorLike>& a, const TensorLike& b);
/// A bool tensor that is true where x is zero.
Tensor logical_not(const Located<Tensor>& x);

/// Picks each element from `if_true` or `if_false` by a bool condition; all three broadcast. Both sides are
/// computed, whereas `switch_` skips the one not taken.
Tensor where(const Located<Tensor>& condition, const TensorLike& if_true, const TensorLike& if_false);
/// x with `value`, in x's dtype, wherever the bool mask is true. The mask broadcasts to x.
Tensor masked_fill(const Located<Tensor>& x, const Tensor& mask, const TensorLike& value);
/// Converts x to `dtype`, or returns x itself if it has that dtype. Floats saturate at an integer dtype's
/// range and NaN becomes 0; integers wrap. `checked_cast` throws instead.
Tensor cast(const Located<Tensor>& x, DType dtype);

///@{
/// @brief Elementwise arithmetic, with broadcasting. `/` is true division, and `%` has the sign of `b`.
inline Tensor operator+(const Located<TensorLike>& a, const TensorLike& b) { return add(a, b); }
inline Tensor operator-(const Located<TensorLike>& a, const TensorLike& b) { return sub(a, b); }
inline Tensor operator*(const Located<TensorLike>& a, const TensorLike& b) { return mul(a, b); }
inline Tensor operator/(const Located<TensorLike>& a, const TensorLike& b) { return div(a, b); }
inline Tensor operator%(const Located<TensorLike>& a, const TensorLike& b) { return mod(a, b); }
inline Tensor operator-(const Located<Tensor>& x) { return neg(x); }
///@}
///@{
/// @brief An elementwise comparison, with broadcasting. It gives a bool tensor, for `where`, `all` or `any`.
inline Tensor operator==(const Located<TensorLike>& a, const Located<TensorLike>& b) { return equal(a, b); }
inline Tensor operator!=(const Located<TensorLike>& a, const Located<TensorLike>& b) {
  return not_equal(a, b);
}
inline Tensor operator<(const Located<TensorLike>& a, const TensorLike& b) { return less(a, b); }
inline Tensor operator<=(const Located<TensorLike>& a, const TensorLike& b) { return less_equal(a, b); }
inline Tensor operator>(const Located<TensorLike>& a, const TensorLike& b) { return greater(a, b); }
inline Tensor operator>=(const Located<TensorLike>& a, const TensorLike& b) { return greater_equal(a, b); }
///@}
///@{
/// @brief Combines bool masks, as in `(x > 0) & ~is_nan(y)`, or the bits of integers.
Tensor operator&(const Located<TensorLike>& a, const TensorLike& b);
Tensor operator|(const Located<TensorLike>& a, const TensorLike& b);
Tensor operator^(const Located<TensorLike>& a, const TensorLike& b);
Tensor operator~(const Located<Tensor>& x);
///@}

}  // namespace engine
