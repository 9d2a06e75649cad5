// Operands broadcast as in NumPy and are promoted to one dtype. Integers wrap around; dividing one by zero
// is a ValueError. Functions of real numbers turn integers into float32.
#pragma once

#include "engine/ops/tensor_like.hpp"

namespace engine {

Tensor add(const TensorLike& a, const TensorLike& b);
Tensor sub(const TensorLike& a, const TensorLike& b);
Tensor mul(const TensorLike& a, const TensorLike& b);
/// True division, for integers too.
Tensor div(const TensorLike& a, const TensorLike& b);
/// The quotient rounded towards zero, and its remainder, which has the sign of `a`.
Tensor trunc_div(const TensorLike& a, const TensorLike& b);
Tensor fmod(const TensorLike& a, const TensorLike& b);
/// The quotient rounded down, and its remainder, which has the sign of `b`.
Tensor floor_div(const TensorLike& a, const TensorLike& b);
Tensor mod(const TensorLike& a, const TensorLike& b);
Tensor pow(const TensorLike& base, const TensorLike& exponent);
/// NaN in either operand gives NaN.
Tensor maximum(const TensorLike& a, const TensorLike& b);
Tensor minimum(const TensorLike& a, const TensorLike& b);

Tensor neg(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor square(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
/// Halves go to the even neighbour.
Tensor round(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log1p(const Tensor& x);

Tensor bitwise_and(const TensorLike& a, const TensorLike& b);
Tensor bitwise_or(const TensorLike& a, const TensorLike& b);
Tensor bitwise_xor(const TensorLike& a, const TensorLike& b);
/// A negative amount, or one of the whole width or more, shifts every bit out.
Tensor shift_left(const TensorLike& a, const TensorLike& b);
Tensor shift_right(const TensorLike& a, const TensorLike& b);
/// The same bits as a numeric dtype of the same width.
Tensor bit_cast(const Tensor& x, DType dtype);

Tensor equal(const TensorLike& a, const TensorLike& b);
Tensor not_equal(const TensorLike& a, const TensorLike& b);
Tensor less(const TensorLike& a, const TensorLike& b);
Tensor less_equal(const TensorLike& a, const TensorLike& b);
Tensor greater(const TensorLike& a, const TensorLike& b);
Tensor greater_equal(const TensorLike& a, const TensorLike& b);
Tensor is_nan(const Tensor& x);
Tensor is_finite(const Tensor& x);

/// Any value but zero counts as true.
Tensor logical_and(const TensorLike& a, const TensorLike& b);
Tensor logical_or(const TensorLike& a, const TensorLike& b);
Tensor logical_xor(const TensorLike& a, const TensorLike& b);
Tensor logical_not(const Tensor& x);

/// Picks per element. Both sides are computed; `switch_` skips the one not taken.
Tensor where(const Tensor& condition, const TensorLike& if_true, const TensorLike& if_false);
/// `x` itself if it has that dtype. See `convert` for values out of range.
Tensor cast(const Tensor& x, DType dtype);

inline Tensor operator+(const TensorLike& a, const TensorLike& b) { return add(a, b); }
inline Tensor operator-(const TensorLike& a, const TensorLike& b) { return sub(a, b); }
inline Tensor operator*(const TensorLike& a, const TensorLike& b) { return mul(a, b); }
inline Tensor operator/(const TensorLike& a, const TensorLike& b) { return div(a, b); }
inline Tensor operator%(const TensorLike& a, const TensorLike& b) { return mod(a, b); }
inline Tensor operator-(const Tensor& x) { return neg(x); }
inline Tensor operator==(const TensorLike& a, const TensorLike& b) { return equal(a, b); }
inline Tensor operator!=(const TensorLike& a, const TensorLike& b) { return not_equal(a, b); }
inline Tensor operator<(const TensorLike& a, const TensorLike& b) { return less(a, b); }
inline Tensor operator<=(const TensorLike& a, const TensorLike& b) { return less_equal(a, b); }
inline Tensor operator>(const TensorLike& a, const TensorLike& b) { return greater(a, b); }
inline Tensor operator>=(const TensorLike& a, const TensorLike& b) { return greater_equal(a, b); }

}  // namespace engine
