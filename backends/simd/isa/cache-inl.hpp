// Attention's products for a few queries, which are bound by reading the KV cache.
#if defined(ENGINE_SIMD_CACHE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_CACHE_INL
#undef ENGINE_SIMD_CACHE_INL
#else
#define ENGINE_SIMD_CACHE_INL
#endif

#include "simd/isa/convert-inl.hpp"
#include "simd/isa/low_precision.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

/// The sums of each `Count` neighbours among the lanes of so many vectors.
template <Index Count>
HWY_INLINE Vector sums_of_runs(const Vector* vectors) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (Count > 1) {
    const Vector low = sums_of_runs<Count / 2>(vectors);
    const Vector high = sums_of_runs<Count / 2>(vectors + Count / 2);
    return hn::ConcatEven(d, high, low) + hn::ConcatOdd(d, high, low);
  }
#endif
  return vectors[0];
}

template <class T>
HWY_INLINE void fetch_ahead(const CacheRows& cache, Index offset) {
  __builtin_prefetch(static_cast<const T*>(cache.ahead) + offset, 0, 2);
}

template <class T, Index Rows>
void score_cache(const CacheRows& given, const float* queries, Index query_stride, float* scores,
                 Index pitch) {
  constexpr Index together = std::min(lanes, registers / 8);
  const CacheRows cache = given;
  for (Index first = 0; first < cache.count; first += lanes) {
    Vector partial[Rows][lanes / together];
#pragma GCC unroll 1
    for (Index step = 0; step < lanes / together; ++step) {
      Index offsets[together];
      Vector sums[Rows * together];
      ENGINE_EACH(i, together)
      offsets[i] = std::min(first + step * together + i, cache.count - 1) * cache.stride;
      ENGINE_EACH(i, Rows * together) sums[i] = hn::Zero(d);
#pragma GCC unroll 1
      for (Index k = 0; k < cache.width; k += lanes) {
        ENGINE_EACH(i, together) {
          fetch_ahead<T>(cache, offsets[i] + k);
          const Vector keys = load_as(static_cast<const T*>(cache.first) + offsets[i] + k);
          ENGINE_EACH(row, Rows) {
            Vector& sum = sums[row * together + i];
            sum = hn::MulAdd(Whole::load(queries + row * query_stride + k), keys, sum);
          }
        }
      }
      ENGINE_EACH(row, Rows) partial[row][step] = sums_of_runs<together>(sums + row * together);
    }
#pragma GCC unroll 1
    for (Index row = 0; row < Rows; ++row)
      Whole::store(sums_of_runs<lanes / together>(partial[row]), scores + row * pitch + first);
  }
}

template <class T, Index Rows, Index Vectors>
HWY_INLINE void blend_columns(const CacheRows& cache, Index column, const float* weights, Index pitch,
                              float* out, Index out_stride) {
  const auto place = [&](Index i) { return out + i / Vectors * out_stride + column + i % Vectors * lanes; };
  Vector sums[Rows * Vectors];
  ENGINE_EACH(i, Rows * Vectors) sums[i] = Whole::load(place(i));
#pragma GCC unroll 1
  for (Index key = 0, offset = column; key < cache.count; ++key, offset += cache.stride) {
    ENGINE_EACH(v, Vectors) {
      if (v * lanes * sizeof(T) % 64 == 0) fetch_ahead<T>(cache, offset + v * lanes);
      const Vector values = load_as(static_cast<const T*>(cache.first) + offset + v * lanes);
      ENGINE_EACH(row, Rows)
      sums[row * Vectors + v] =
          hn::MulAdd(splat(weights[row * pitch + key]), values, sums[row * Vectors + v]);
    }
  }
  ENGINE_EACH(i, Rows * Vectors) Whole::store(sums[i], place(i));
}

template <class T, Index Rows>
void blend_cache(const CacheRows& given, const float* weights, Index pitch, float* out, Index out_stride) {
  constexpr Index vectors = !HWY_NATIVE_FMA ? 1 : registers == 32 || Rows <= 2 ? 4 : 2;
  const CacheRows cache = given;
  Index column = 0;
  for (; vectors > 1 && column + vectors * lanes <= cache.width; column += vectors * lanes)
    blend_columns<T, Rows, vectors>(cache, column, weights, pitch, out, out_stride);
  for (; column < cache.width; column += lanes)
    blend_columns<T, Rows, 1>(cache, column, weights, pitch, out, out_stride);
}

template <class T>
CacheKernels cache_kernels() {
  return {{score_cache<T, 1>, score_cache<T, 2>, score_cache<T, 3>, score_cache<T, 4>},
          {blend_cache<T, 1>, blend_cache<T, 2>, blend_cache<T, 3>, blend_cache<T, 4>}};
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
