// AVX-512 VNNI, which sums a quad of unsigned bytes times signed ones into each lane.
#include "simd/isa/targets.hpp"

#include <hwy/base.h>

#if HWY_ARCH_X86
#include <immintrin.h>

#include <cstring>
#include <utility>

#include "simd/isa/integer_kernels.hpp"

HWY_PUSH_ATTRIBUTES("avx512f,avx512vnni")

#include "simd/isa/block_tile.hpp"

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

struct Avx512BlockDot {
  static constexpr Index lanes = 16;
  static constexpr Index vectors = 2;
  static constexpr Index rows = 6;
  using Words = std::uint32_t __attribute__((vector_size(64)));
  using Floats = __m512;

  static constexpr Index quads_per_run(Index /*bits*/) { return 8; }
  static constexpr bool has_signed_levels(Index /*bits*/) { return false; }

  template <Index Bits>
  static HWY_INLINE Words multiply(Words sums, Words levels, std::int32_t quad) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(levels), "v"(_mm512_set1_epi32(quad)));
    return sums;
  }
  static HWY_INLINE Words widen(Words sums, Words narrow) { return sums + narrow; }
  static HWY_INLINE Floats to_floats(Words sums) {
    return _mm512_maskz_cvtepi32_ps(0xffff, reinterpret_cast<__m512i>(sums));
  }
  static HWY_INLINE Floats load_halves(const void* from) {
    return _mm512_maskz_cvtph_ps(0xffff, _mm256_loadu_si256(static_cast<const __m256i*>(from)));
  }
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sums) {
    return _mm512_fmadd_ps(a, b, sums);
  }
  static HWY_INLINE Floats subtract_product(Floats a, float b, Floats sums) {
    return _mm512_fnmadd_ps(a, _mm512_set1_ps(b), sums);
  }
  static HWY_INLINE void store(Floats sums, float* to, Index most) {
    _mm512_mask_storeu_ps(to, (1U << std::clamp<Index>(most, 0, lanes)) - 1, sums);
  }
};

constexpr TileKernel avx512_tiles = integer_tiles<Avx512Dot, 6, 3>();

}  // namespace
}  // namespace engine::simd
// NOLINTEND(portability-simd-intrinsics)

HWY_POP_ATTRIBUTES

const engine::simd::TileKernel& engine::simd::avx512_vnni_tiles() { return avx512_tiles; }
const engine::simd::BlockKernels& engine::simd::avx512_vnni_blocks() { return block_kernels<Avx512BlockDot>; }
#endif
