// Arm's dot product, which sums a quad of signed bytes into each lane.
#include "simd/isa/targets.hpp"

#include <hwy/base.h>

#if HWY_ARCH_ARM_A64
#include <arm_neon.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "simd/isa/integer_kernels.hpp"

HWY_PUSH_ATTRIBUTES("arch=armv8.2-a+dotprod")

#include "simd/isa/block_tile.hpp"

namespace engine::simd {
namespace {

struct ArmDot {
  static constexpr Index lanes = 4;
  static constexpr Index a_words = 2;
  using Sums = int32x4_t;
  using Weights = int8x16x2_t;

  static Sums splat(std::int32_t value) { return vdupq_n_s32(value); }
  static void store(Sums sums, void* to) { std::memcpy(to, &sums, sizeof(sums)); }
  static Weights load(const void* first, const void* second) {
    return {{vld1q_s8(static_cast<const std::int8_t*>(first)),
             vld1q_s8(static_cast<const std::int8_t*>(second))}};
  }
  static Sums add(Sums sums, const void* a, const Weights& weights) {
    const int8x8_t quads = vld1_s8(static_cast<const std::int8_t*>(a));
    return vdotq_lane_s32(vdotq_lane_s32(sums, weights.val[0], quads, 0), weights.val[1], quads, 1);
  }
};

struct ArmBlockDot {
  static constexpr Index lanes = 4;
  static constexpr Index vectors = 2;
  static constexpr Index rows = 4;
  using Words = uint32x4_t;
  using Floats = float32x4_t;

  static constexpr Index quads_per_run(Index /*bits*/) { return 8; }
  static constexpr bool has_signed_levels(Index bits) { return bits == 8; }

  template <Index Bits>
  static HWY_INLINE Words multiply(Words sums, Words levels, std::int32_t quad) {
    return vreinterpretq_u32_s32(vdotq_s32(vreinterpretq_s32_u32(sums), vreinterpretq_s8_u32(levels),
                                           vreinterpretq_s8_s32(vdupq_n_s32(quad))));
  }
  static HWY_INLINE Words widen(Words sums, Words narrow) { return sums + narrow; }
  static HWY_INLINE Floats to_floats(Words sums) { return vcvtq_f32_s32(vreinterpretq_s32_u32(sums)); }
  static HWY_INLINE Floats load_halves(const void* from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(static_cast<const std::uint8_t*>(from))));
  }
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sums) { return vfmaq_f32(sums, a, b); }
  static HWY_INLINE Floats subtract_product(Floats a, float b, Floats sums) {
    return vfmsq_n_f32(sums, a, b);
  }
  static HWY_INLINE void store(Floats sums, float* to, Index most) {
    if (most >= lanes) return vst1q_f32(to, sums);
    for (Index i = 0; i < most; ++i) to[i] = sums[i];
  }
};

constexpr TileKernel arm_tiles = integer_tiles<ArmDot, 4, 4>();

}  // namespace
}  // namespace engine::simd

HWY_POP_ATTRIBUTES

template <engine::simd::Index Block>
void engine::simd::encode_blocks(const float* row, Index depth, float* into) {
  for (const float* const end = row + depth; row != end; row += Block, into += Block / 4 + 2) {
    float32x4_t peaks = vdupq_n_f32(0);
    for (Index i = 0; i < Block; i += 4) peaks = vmaxq_f32(peaks, vabsq_f32(vld1q_f32(row + i)));
    const float scale = std::max(vmaxvq_f32(peaks) / 127, std::numeric_limits<float>::min());
    const auto rounded = [&](Index i) { return vmovn_s32(vcvtnq_s32_f32(vld1q_f32(row + i) * (1 / scale))); };
    int total = 0;
    for (Index i = 0; i < Block; i += 8) {
      const int8x8_t levels = vmovn_s16(vcombine_s16(rounded(i), rounded(i + 4)));
      std::memcpy(into + i / 4, &levels, sizeof(levels));
      total += vaddlv_s8(levels);
    }
    into[Block / 4] = scale;
    into[Block / 4 + 1] = scale * static_cast<float>(total);
  }
}

const engine::simd::TileKernel& engine::simd::arm_dot_tiles() { return arm_tiles; }
const engine::simd::BlockKernels& engine::simd::arm_dot_blocks() { return block_kernels<ArmBlockDot>; }
#endif
