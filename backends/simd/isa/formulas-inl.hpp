// The vector forms of elementwise operators.
#if defined(ENGINE_SIMD_FORMULAS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_FORMULAS_INL
#undef ENGINE_SIMD_FORMULAS_INL
#else
#define ENGINE_SIMD_FORMULAS_INL
#endif

#include <utility>

#include "simd/isa/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

namespace formula {

HWY_INLINE Vector truth(hn::Mask<Floats> mask) { return hn::IfThenElseZero(mask, splat(1)); }

using HWY_NAMESPACE::erf;
using HWY_NAMESPACE::exp;
using HWY_NAMESPACE::gelu;
using HWY_NAMESPACE::log;
using HWY_NAMESPACE::sigmoid;
using HWY_NAMESPACE::tanh;

HWY_INLINE Vector floor(Vector x) { return hn::Floor(x); }
HWY_INLINE Vector ceil(Vector x) { return hn::Ceil(x); }
HWY_INLINE Vector round(Vector x) { return hn::Round(x); }
HWY_INLINE Vector neg(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector abs(Vector x) { return hn::Abs(x); }
HWY_INLINE Vector sign(Vector x) {
  return hn::IfThenElse(hn::Lt(splat(0), hn::Abs(x)), hn::CopySignToAbs(splat(1), x), x);
}
HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector relu(Vector x) { return at_least(x, splat(0)); }
HWY_INLINE Vector relu6(Vector x) { return at_most(relu(x), splat(6)); }
/// x * sigmoid(gate / log2(e)), where the gate has the sign of x.
HWY_INLINE Vector gated(Vector x, Vector gate) {
  const Vector e = two_to_negative(hn::Or(gate, splat(-0.0F)));
  return hn::IfThenElse(hn::Lt(x, splat(0)), x * e, x) / (splat(1) + e);
}
HWY_INLINE Vector silu(Vector x) { return gated(x, x * splat(1.44269504F)); }
HWY_INLINE Vector gelu_tanh(Vector x) { return gated(x, x * polynomial(x * x, 0.10294324F, 2.3022082F)); }
HWY_INLINE Vector gelu_slope(Vector x) {
  const Vector tail = normal_tail(hn::Abs(x));
  return hn::MulAdd(x * splat(0.39894228F), two_to_negative(x * x * splat(-0.72134752F)),
                    hn::IfThenElse(hn::Lt(x, splat(0)), tail, splat(1) - tail));
}
HWY_INLINE Vector softplus(Vector x) {
  // The second term restores what adding 1 has rounded away.
  const Vector e = exp_of_negative(hn::Neg(hn::Abs(x)));
  const Vector sum = splat(1) + e;
  return relu(x) + (log(sum) + (e - (sum - splat(1))) / sum);
}
HWY_INLINE Vector is_nan(Vector x) { return truth(hn::IsNaN(x)); }
HWY_INLINE Vector is_finite(Vector x) { return truth(hn::IsFinite(x)); }
HWY_INLINE Vector logical_not(Vector x) { return splat(1) - x; }

HWY_INLINE Vector add(Vector a, Vector b) { return a + b; }
HWY_INLINE Vector sub(Vector a, Vector b) { return a - b; }
HWY_INLINE Vector mul(Vector a, Vector b) { return a * b; }
HWY_INLINE Vector div(Vector a, Vector b) { return a / b; }
HWY_INLINE Vector subtract_from(Vector a, Vector b) { return b - a; }
HWY_INLINE Vector divide_into(Vector a, Vector b) { return b / a; }
HWY_INLINE Vector leaky_relu(Vector x, Vector slope) {
  return hn::IfThenElse(hn::Lt(x, splat(0)), slope * x, x);
}
HWY_INLINE Vector elu(Vector x, Vector alpha) {
  const Vector half = tanh(x * splat(0.5F));  // exp(x) - 1 would cancel near zero
  return hn::IfThenElse(hn::Lt(x, splat(0)), alpha * (half + half) / (splat(1) - half), x);
}
HWY_INLINE Vector maximum(Vector a, Vector b) { return larger(a, b); }
HWY_INLINE Vector minimum(Vector a, Vector b) { return smaller(a, b); }
HWY_INLINE Vector logical_and(Vector a, Vector b) { return a * b; }
HWY_INLINE Vector logical_or(Vector a, Vector b) { return hn::Max(a, b); }
HWY_INLINE Vector equal(Vector a, Vector b) { return truth(hn::Eq(a, b)); }
HWY_INLINE Vector not_equal(Vector a, Vector b) { return logical_not(equal(a, b)); }
HWY_INLINE Vector less(Vector a, Vector b) { return truth(hn::Lt(a, b)); }
HWY_INLINE Vector less_equal(Vector a, Vector b) { return truth(hn::Le(a, b)); }
HWY_INLINE Vector greater(Vector a, Vector b) { return less(b, a); }
HWY_INLINE Vector greater_equal(Vector a, Vector b) { return less_equal(b, a); }
HWY_INLINE Vector to_bool(Vector x) { return not_equal(x, splat(0)); }
HWY_INLINE Vector to_float16(Vector x) { return rounded_to<Float16>(x); }
HWY_INLINE Vector to_bfloat16(Vector x) { return rounded_to<BFloat16>(x); }
HWY_INLINE Vector to_levels(Vector x, Vector zero_point, Vector low, Vector high) {
  return hn::IfThenZeroElse(hn::IsNaN(x), hn::Min(hn::Max(hn::Round(x) + zero_point, low), high));
}

HWY_INLINE Vector clamp(Vector x, Vector low, Vector high) { return smaller(larger(x, low), high); }
HWY_INLINE Vector where(Vector condition, Vector a, Vector b) {
  return hn::IfThenElse(hn::Eq(condition, splat(0)), b, a);
}

}  // namespace formula

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
