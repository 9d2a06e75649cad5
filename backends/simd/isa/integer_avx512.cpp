// AVX-512 VNNI, which sums a quad of unsigned bytes times signed ones into each lane.
#include "simd/isa/targets.hpp"

#include <hwy/base.h>

#if HWY_ARCH_X86
#include <immintrin.h>

#include <cstring>
#include <utility>

#include "simd/isa/integer_kernels.hpp"

HWY_PUSH_ATTRIBUTES("avx512f,avx512vnni")

#include "simd/isa/integer_tile.hpp"

// NOLINTBEGIN(portability-simd-intrinsics)
namespace engine::simd {
namespace {

struct Avx512Dot {
  static constexpr Index lanes = 16;
  static constexpr Index a_words = 2;
  using Sums = __m512i;
  struct Weights {
    __m512i first;
    __m512i second;
  };

  static HWY_INLINE Sums splat(std::int32_t value) { return _mm512_set1_epi32(value); }
  static HWY_INLINE void store(Sums sums, void* to) { _mm512_storeu_si512(to, sums); }
  static HWY_INLINE Weights load(const void* first, const void* second) {
    return {_mm512_loadu_si512(first), _mm512_loadu_si512(second)};
  }
  static HWY_INLINE Sums add(Sums sums, const float* a, const Weights& weights) {
    // With the intrinsic, GCC 12 copies each sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(splat(word_at(a, 0))), "v"(weights.first));
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(splat(word_at(a, 1))), "v"(weights.second));
    return sums;
  }
};

constexpr TileKernel avx512_tiles = integer_tiles<Avx512Dot, 6, 3>();

}  // namespace
}  // namespace engine::simd
// NOLINTEND(portability-simd-intrinsics)

HWY_POP_ATTRIBUTES

const engine::simd::TileKernel& engine::simd::avx512_vnni_tiles() { return avx512_tiles; }
#endif
