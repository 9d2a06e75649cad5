// Operands broadcast as in NumPy and are promoted to one dtype. Integers wrap around; dividing one by zero
// is a ValueError. Functions of real numbers turn integers into float32.
#pragma once

#include "engine/ops/tensor_like.hpp"

namespace engine {

Tensor add(const Located<TensorLike>& a, const TensorLike& b);
Tensor sub(const Located<TensorLike>& a, const TensorLike& b);
Tensor mul(const Located<TensorLike>& a, const TensorLike& b);
/// True division, for integers too.
Tensor div(const Located<TensorLike>& a, const TensorLike& b);
/// The quotient rounded towards zero, and its remainder, which has the sign of `a`.
Tensor trunc_div(const Located<TensorLike>& a, const TensorLike& b);
Tensor fmod(const Located<TensorLike>& a, const TensorLike& b);
/// The quotient rounded down, and its remainder, which has the sign of `b`.
Tensor floor_div(const Located<TensorLike>& a, const TensorLike& b);
Tensor mod(const Located<TensorLike>& a, const TensorLike& b);
Tensor pow(const Located<TensorLike>& base, const TensorLike& exponent);
/// NaN in either operand gives NaN.
Tensor maximum(const Located<TensorLike>& a, const TensorLike& b);
Tensor minimum(const Located<TensorLike>& a, const TensorLike& b);

Tensor neg(const Located<Tensor>& x);
Tensor abs(const Located<Tensor>& x);
Tensor sign(const Located<Tensor>& x);
Tensor square(const Located<Tensor>& x);
Tensor floor(const Located<Tensor>& x);
Tensor ceil(const Located<Tensor>& x);
/// Halves go to the even neighbour.
Tensor round(const Located<Tensor>& x);
Tensor sqrt(const Located<Tensor>& x);
Tensor exp(const Located<Tensor>& x);
Tensor log(const Located<Tensor>& x);
Tensor sin(const Located<Tensor>& x);
Tensor cos(const Located<Tensor>& x);
Tensor erf(const Located<Tensor>& x);
Tensor tan(const Located<Tensor>& x);
Tensor asin(const Located<Tensor>& x);
Tensor acos(const Located<Tensor>& x);
Tensor atan(const Located<Tensor>& x);
Tensor sinh(const Located<Tensor>& x);
Tensor cosh(const Located<Tensor>& x);
Tensor asinh(const Located<Tensor>& x);
Tensor acosh(const Located<Tensor>& x);
Tensor atanh(const Located<Tensor>& x);
Tensor expm1(const Located<Tensor>& x);
Tensor log1p(const Located<Tensor>& x);

Tensor bitwise_and(const Located<TensorLike>& a, const TensorLike& b);
Tensor bitwise_or(const Located<TensorLike>& a, const TensorLike& b);
Tensor bitwise_xor(const Located<TensorLike>& a, const TensorLike& b);
/// A negative amount, or one of the whole width or more, shifts every bit out.
Tensor shift_left(const Located<TensorLike>& a, const TensorLike& b);
Tensor shift_right(const Located<TensorLike>& a, const TensorLike& b);
/// The same bits as a numeric dtype of the same width.
Tensor bit_cast(const Located<Tensor>& x, DType dtype);

Tensor equal(const Located<TensorLike>& a, const TensorLike& b);
Tensor not_equal(const Located<TensorLike>& a, const TensorLike& b);
Tensor less(const Located<TensorLike>& a, const TensorLike& b);
Tensor less_equal(const Located<TensorLike>& a, const TensorLike& b);
Tensor greater(const Located<TensorLike>& a, const TensorLike& b);
Tensor greater_equal(const Located<TensorLike>& a, const TensorLike& b);
Tensor is_nan(const Located<Tensor>& x);
Tensor is_finite(const Located<Tensor>& x);

/// Any value but zero counts as true.
Tensor logical_and(const Located<TensorLike>& a, const TensorLike& b);
Tensor logical_or(const Located<TensorLike>& a, const TensorLike& b);
Tensor logical_xor(const Located<TensorLike>& a, const TensorLike& b);
Tensor logical_not(const Located<Tensor>& x);

/// Picks per element. Both sides are computed; `switch_` skips the one not taken.
Tensor where(const Located<Tensor>& condition, const TensorLike& if_true, const TensorLike& if_false);
/// `x` itself if it has that dtype. See `convert` for values out of range.
Tensor cast(const Located<Tensor>& x, DType dtype);

inline Tensor operator+(const Located<TensorLike>& a, const TensorLike& b) { return add(a, b); }
inline Tensor operator-(const Located<TensorLike>& a, const TensorLike& b) { return sub(a, b); }
inline Tensor operator*(const Located<TensorLike>& a, const TensorLike& b) { return mul(a, b); }
inline Tensor operator/(const Located<TensorLike>& a, const TensorLike& b) { return div(a, b); }
inline Tensor operator%(const Located<TensorLike>& a, const TensorLike& b) { return mod(a, b); }
inline Tensor operator-(const Located<Tensor>& x) { return neg(x); }
inline Tensor operator==(const Located<TensorLike>& a, const Located<TensorLike>& b) { return equal(a, b); }
inline Tensor operator!=(const Located<TensorLike>& a, const Located<TensorLike>& b) {
  return not_equal(a, b);
}
inline Tensor operator<(const Located<TensorLike>& a, const TensorLike& b) { return less(a, b); }
inline Tensor operator<=(const Located<TensorLike>& a, const TensorLike& b) { return less_equal(a, b); }
inline Tensor operator>(const Located<TensorLike>& a, const TensorLike& b) { return greater(a, b); }
inline Tensor operator>=(const Located<TensorLike>& a, const TensorLike& b) { return greater_equal(a, b); }

}  // namespace engine
