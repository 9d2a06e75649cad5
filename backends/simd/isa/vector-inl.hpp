// Vector types, partial loads and elementary functions. Like each -inl file, it is included once per target.
#if defined(ENGINE_SIMD_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_VECTOR_INL
#undef ENGINE_SIMD_VECTOR_INL
#else
#define ENGINE_SIMD_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <limits>

#include "simd/isa/microkernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats d;
inline constexpr Index lanes = hn::MaxLanes(d);
inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
inline constexpr Index registers = lanes >= 16 || HWY_ARCH_ARM_A64 ? 32 : 16;

/// Highway distrusts AVX2's masked loads and stores, but no CPU faults on their unused lanes, and compilers
/// rely on that too. Without them a partial vector goes through a buffer, which stalls.
inline constexpr bool has_masked_access =
    !HWY_MEM_OPS_MIGHT_FAULT || (HWY_TARGET == HWY_AVX2 && !HWY_IS_ASAN);

HWY_INLINE Vector splat(float value) { return hn::Set(d, value); }

/// Hides from the compiler how a loop moves this value on. It would work out a closed form and a copy for
/// each use, which costs a short loop more than its arithmetic.
template <class T>
HWY_INLINE void advance(T& value, Index by) {
  value += by;
  asm("" : "+r"(value));
}

/// Accesses a whole vector.
struct Whole {
  static HWY_INLINE Vector load(const float* from) { return hn::LoadU(d, from); }
  static HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, d, to); }
  static HWY_INLINE Vector or_else(Vector value, Vector /*filler*/) { return value; }
};

/// Accesses the first lanes of a vector, and no memory beyond them.
struct Partial {
  HWY_INLINE Vector load(const float* from) const {
    if constexpr (has_masked_access) return hn::MaskedLoad(hn::FirstN(d, count), d, from);
    HWY_ALIGN float buffer[lanes] = {};
    std::copy_n(from, count, buffer);
    return hn::Load(d, buffer);
  }
  HWY_INLINE void store(Vector value, float* to) const {
    if constexpr (has_masked_access) return hn::BlendedStore(value, hn::FirstN(d, count), d, to);
    HWY_ALIGN float buffer[lanes];
    hn::Store(value, d, buffer);
    std::copy_n(buffer, count, to);
  }
  HWY_INLINE Vector or_else(Vector value, Vector filler) const {
    return hn::IfThenElse(hn::FirstN(d, count), value, filler);
  }

  Index count;
};

/// Calls `body(i, access)` for each vector of `count` floats.
template <class Body>
HWY_INLINE void for_each_vector(Index count, const Body& body) {
  Index i = 0;
  for (; i + lanes <= count; i += lanes) body(i, Whole());
  if (i < count) body(i, Partial{count - i});
}

/// Calls `body(i)` for runs of `step` that cover `count`, of which the last two may overlap. False if one
/// does not fit.
template <class Body>
HWY_INLINE bool in_overlapping_steps(Index count, Index step, const Body& body) {
  if (count < step) return false;
  for (Index i = 0; i < count; i += step) body(std::min(i, count - step));
  return true;
}

HWY_INLINE float sum_of_lanes(Vector v) { return hn::GetLane(hn::SumOfLanes(d, v)); }

// The instructions for min and max treat NaN differently on each architecture; these always keep it.
HWY_INLINE Vector larger(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(b)), b, a);
}
HWY_INLINE Vector smaller(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::Lt(b, a), hn::IsNaN(b)), b, a);
}
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
// There they give their second operand if either is NaN.
HWY_INLINE Vector at_least(Vector x, Vector low) { return hn::Max(low, x); }
HWY_INLINE Vector at_most(Vector x, Vector high) { return hn::Min(high, x); }
#else
HWY_INLINE Vector at_least(Vector x, Vector low) { return hn::IfThenElse(hn::Lt(x, low), low, x); }
HWY_INLINE Vector at_most(Vector x, Vector high) { return hn::IfThenElse(hn::Lt(high, x), high, x); }
#endif

/// Applies `finish` to the sums for one row, from `column` on.
template <class Access>
HWY_INLINE Vector finished(Vector sum, const Finish& finish, Index row, Index column, Access access) {
  if (finish.bias != nullptr) sum = sum + access.load(finish.bias + column);
  if (finish.residual != nullptr)
    sum = sum + access.load(finish.residual + row * finish.residual_stride + column);
  return finish.clamps ? at_most(at_least(sum, splat(finish.low)), splat(finish.high)) : sum;
}

/// Coefficients from the highest power down. Those below are minimax fits on the stated ranges.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float leading, Rest... rest) {
  Vector sum = splat(leading);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// exp(x) = fraction * 2^power, with the fraction near 1.
struct Exponential {
  HWY_INLINE explicit Exponential(Vector x) {
    // Adding 1.5 * 2^23 rounds to an integer and leaves that integer in the low bits.
    const Vector shifted = hn::MulAdd(x, splat(1.44269504F), splat(12582912.0F));
    n = shifted - splat(12582912.0F);
    const Vector r =
        hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));  // ln 2 in two parts
    fraction = polynomial(r, 0.00139505148F, 0.00836890284F, 0.041666206F, 0.166665182F, 0.5F, 1.0F, 1.0F);
    power = hn::BitCast(di, shifted) - hn::BitCast(di, splat(12582912.0F));
  }

  static constexpr hn::RebindToSigned<Floats> di{};
  using Integers = hn::Vec<hn::RebindToSigned<Floats>>;

  static HWY_INLINE Vector two_to(Integers n) {
    return hn::BitCast(d, hn::ShiftLeft<23>(n + hn::Set(di, 127)));
  }

  /// Only with AVX-512 may the result lie outside the normal numbers.
  HWY_INLINE Vector value() const {
#if HWY_TARGET == HWY_AVX3
    return Vector{_mm512_scalef_ps(fraction.raw, n.raw)};
#else
    return fraction * two_to(power);
#endif
  }

  Vector fraction;
  Vector n;  // the power, as a float
  Integers power;
};

HWY_INLINE Vector exp(Vector x) {
  const Exponential e(at_most(at_least(x, splat(-104)), splat(89)));
  if constexpr (HWY_TARGET == HWY_AVX3) return e.value();
  const auto half = hn::ShiftRight<1>(e.power);  // in two steps, to reach both subnormals and infinity
  return e.fraction * Exponential::two_to(half) * Exponential::two_to(e.power - half);
}

/// For x <= 0. Results below 1e-37 are zero, which keeps slow subnormals out of later products.
HWY_INLINE Vector exp_of_negative(Vector x) {
  return hn::IfThenZeroElse(hn::Lt(x, splat(-86)), Exponential(x).value());
}

/// For x <= 0. It is cheaper than exp, and less exact where the result is tiny, which sums do not notice.
HWY_INLINE Vector two_to_negative(Vector x) {
  const auto near_one = [](Vector r) HWY_ATTR {
    return polynomial(r, 0.00132647271F, 0.00967151286F, 0.0555073375F, 0.240222421F, 0.693146978F, 1.0F);
  };
#if HWY_TARGET == HWY_AVX3
  const Vector n = hn::Round(x);
  const Vector result{_mm512_scalef_ps(near_one(x - n).raw, n.raw)};
#else
  const Vector shifted = x + splat(12582912.0F + 127);
  const Vector result = near_one(x - (shifted - splat(12582912.0F + 127))) *
                        hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(Exponential::di, shifted)));
#endif
  return hn::IfThenZeroElse(hn::Lt(x, splat(-123)), result);
}

HWY_INLINE Vector log(Vector x) {
  // x = m * 2^n with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh(s).
  constexpr auto di = Exponential::di;
  const auto is_subnormal = hn::Lt(x, splat(std::numeric_limits<float>::min()));
  const auto bits = hn::BitCast(di, hn::IfThenElse(is_subnormal, x * splat(0x1p24F), x));
  const auto power =
      hn::ShiftRight<23>(hn::And(bits, hn::Set(di, 0x7fffffff)) - hn::BitCast(di, splat(0.70710678F)));
  const Vector m = hn::BitCast(d, bits - hn::ShiftLeft<23>(power));
  const Vector n = hn::ConvertTo(d, power) - hn::IfThenElseZero(is_subnormal, splat(24));
  const Vector s = (m - splat(1)) / (m + splat(1));
  const Vector result =
      hn::MulAdd(n, splat(0.69314718F), s * polynomial(s * s, 2 / 9.0F, 2 / 7.0F, 2 / 5.0F, 2 / 3.0F, 2.0F));
  const Vector beyond = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-infinity),
                                       hn::IfThenElse(hn::Lt(x, splat(0)), splat(not_a_number), x));
  return hn::IfThenElse(hn::And(hn::Lt(splat(0), x), hn::Lt(x, splat(infinity))), result, beyond);
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector e = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(hn::Lt(x, splat(0)), e, splat(1)) / (splat(1) + e);
}

/// A quotient that is fitted on [0, 9]. Beyond that the result rounds to 1.
HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector square = x * x;
  const Vector above =
      size * polynomial(square, 1.34198244e-08F, 2.0661264e-05F, 0.00349899614F, 0.133839801F, 1.0F);
  const Vector below = polynomial(square, 7.80473044e-07F, 0.000329103845F, 0.0258902069F, 0.46717301F, 1.0F);
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(splat(9), size), splat(1), at_most(above / below, splat(1))),
                           x);
}

/// The probability that a standard normal value exceeds x >= 0, to 1e-7. Its logarithm is fitted on [0, 6];
/// beyond that the polynomial only falls.
HWY_INLINE Vector normal_tail(Vector x) {
  return two_to_negative(polynomial(x, -9.55160628e-07F, 1.66686356e-05F, -7.9648956e-05F, -0.000385373693F,
                                    0.00736951638F, -0.0526913405F, -0.459149951F, -1.15111153F,
                                    -0.999999917F));
}

HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near_zero =
      size * polynomial(x * x, 0.00471992837F, -0.0267581549F, 0.112828381F, -0.376126081F, 1.12837911F);
  const Vector far = hn::NegMulAdd(splat(2), normal_tail(size * splat(1.41421356F)), splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(0.5F)), near_zero, far), x);
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = normal_tail(hn::Abs(x));
  return x * hn::IfThenElse(hn::Lt(x, splat(0)), tail, splat(1) - tail);
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
