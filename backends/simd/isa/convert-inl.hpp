// Vectors of floats from and to half floats, bools and narrow integers.
#if defined(ENGINE_SIMD_CONVERT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_CONVERT_INL
#undef ENGINE_SIMD_CONVERT_INL
#else
#define ENGINE_SIMD_CONVERT_INL
#endif

#include <cstring>

#include "simd/isa/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<Floats> di;
inline constexpr hn::RebindToUnsigned<Floats> du;
using Integers = hn::Vec<hn::RebindToSigned<Floats>>;
using Words = hn::Vec<hn::RebindToUnsigned<Floats>>;

/// Elsewhere Highway's conversions know neither infinity nor rounding.
inline constexpr bool has_float16 =
    HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON;

/// The bits of the nearest bfloat16, in the upper half.
HWY_INLINE Words bfloat16_bits(Vector x) {
  const Words bits = hn::BitCast(du, x);
  const Words rounded = bits + hn::Set(du, 0x7fff) + hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
  return hn::BitCast(du, hn::IfThenElse(hn::IsNaN(x), splat(not_a_number), hn::BitCast(d, rounded)));
}

template <class T>
HWY_INLINE Vector load_as(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return Whole::load(from);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto halves = hn::LoadU(hn::Rebind<std::uint16_t, Floats>(), &from->bits);
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(du, halves)));
  } else if constexpr (std::is_same_v<T, Float16> && has_float16) {
    return hn::PromoteTo(
        d, hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(), reinterpret_cast<const hwy::float16_t*>(from)));
  } else if constexpr (std::is_same_v<T, Float16>) {
    HWY_ALIGN float values[lanes];
    std::copy_n(from, lanes, values);
    return hn::Load(d, values);
  } else if constexpr (sizeof(T) == 4) {
    return hn::ConvertTo(d, hn::LoadU(di, from));
  } else {
    return hn::ConvertTo(d, hn::PromoteTo(di, hn::LoadU(hn::Rebind<T, Floats>(), from)));
  }
}

/// Floats are rounded. For an integer type the values must be whole and in its range.
template <class T>
HWY_INLINE void store_as(Vector x, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    Whole::store(x, to);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const hn::Rebind<std::uint16_t, Floats> halves;
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(di, hn::ShiftRight<16>(bfloat16_bits(x)))), halves,
               &to->bits);
  } else if constexpr (std::is_same_v<T, Float16> && has_float16) {
    const hn::Rebind<hwy::float16_t, Floats> halves;
    hn::StoreU(hn::DemoteTo(halves, x), halves, reinterpret_cast<hwy::float16_t*>(to));
  } else if constexpr (std::is_same_v<T, Float16>) {
    HWY_ALIGN float values[lanes];
    hn::Store(x, d, values);
    for (Index i = 0; i < lanes; ++i) to[i] = Float16(values[i]);
  } else if constexpr (sizeof(T) == 4) {
    hn::StoreU(hn::ConvertTo(di, x), di, to);
  } else {
    const hn::Rebind<T, Floats> narrow;
    hn::StoreU(hn::DemoteTo(narrow, hn::ConvertTo(di, x)), narrow, to);
  }
}

template <class T>
HWY_INLINE void copy_lanes(const T* from, Index count, T* to) {
  for (Index i = 0; i < lanes; ++i) {
    if (i < count) to[i] = from[i];
  }
}

/// Only the first `count` elements are touched.
template <class T>
HWY_INLINE Vector load_as(const T* from, Index count) {
  T padded[lanes] = {};
  copy_lanes(from, count, padded);
  return load_as(padded);
}
template <class T>
HWY_INLINE void store_as(Vector x, T* to, Index count) {
  T padded[lanes];
  store_as(x, padded);
  copy_lanes(padded, count, to);
}

/// Rounds floats whose sums with the zero point fit T, a type of one byte.
template <Index Vectors, class T>
HWY_INLINE void store_levels(const Vector* x, std::int16_t zero_point, T* to) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (Vectors > 1) {
    const auto halves = [&](Index v) HWY_ATTR {
      const __m256i pair = _mm256_packs_epi32(_mm256_cvtps_epi32(x[v].raw), _mm256_cvtps_epi32(x[v + 1].raw));
      return _mm256_add_epi16(pair, _mm256_set1_epi16(zero_point));
    };
    const __m256i bytes = std::is_signed_v<T> ? _mm256_packs_epi16(halves(0), halves(Vectors - 2))
                                              : _mm256_packus_epi16(halves(0), halves(Vectors - 2));
    const __m256i ordered = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    if constexpr (Vectors == 4) return _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), ordered);
    return _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(ordered));
  }
#endif
  // Adding 1.5 * 2^23 rounds to an integer and leaves that integer in the low bits.
  const hn::Rebind<std::uint8_t, Floats> bytes;
#pragma GCC unroll 4
  for (Index v = 0; v < Vectors; ++v) {
    const Integers levels = hn::BitCast(di, x[v] + splat(12582912.0F)) + hn::Set(di, zero_point);
    hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(du, levels)), bytes,
               reinterpret_cast<std::uint8_t*>(to) + v * lanes);
  }
}

template <class T>
HWY_INLINE Vector rounded_to(Vector x) {
  if constexpr (std::is_same_v<T, BFloat16>)
    return hn::BitCast(d, hn::And(bfloat16_bits(x), hn::Set(du, 0xffff0000)));
  T stored[lanes];
  store_as(x, stored);
  return load_as(stored);
}

/// Calls `visit` with a null pointer to the type of a dtype that `has_vector_form`. A bool is a byte.
template <class Visit>
HWY_INLINE void with_element_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8: return visit(static_cast<std::uint8_t*>(nullptr));
    case DType::int8: return visit(static_cast<std::int8_t*>(nullptr));
    case DType::uint16: return visit(static_cast<std::uint16_t*>(nullptr));
    case DType::int16: return visit(static_cast<std::int16_t*>(nullptr));
    case DType::int32: return visit(static_cast<std::int32_t*>(nullptr));
    case DType::float16: return visit(static_cast<Float16*>(nullptr));
    case DType::bfloat16: return visit(static_cast<BFloat16*>(nullptr));
    default: return visit(static_cast<float*>(nullptr));
  }
}

HWY_NOINLINE inline void widen(const void* from, DType dtype, float* to, Index count) {
  with_element_type(dtype, [=]<class T>(T*) HWY_ATTR {
    const auto* in = static_cast<const T*>(from);
    Index i = 0;
    for (; i + lanes <= count; i += lanes) Whole::store(load_as(in + i), to + i);
    if (i < count) store_as(load_as(in + i, count - i), to + i, count - i);
  });
}

HWY_NOINLINE inline void narrow(const float* from, void* to, DType dtype, Index count) {
  with_element_type(dtype, [=]<class T>(T*) HWY_ATTR {
    auto* out = static_cast<T*>(to);
    Index i = 0;
    for (; i + lanes <= count; i += lanes) store_as(Whole::load(from + i), out + i);
    if (i < count) store_as(load_as(from + i, count - i), out + i, count - i);
  });
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
