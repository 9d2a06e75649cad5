// Arm's dot product, which sums a quad of signed bytes into each lane.
#include "simd/isa/targets.hpp"

#include <hwy/base.h>

#if HWY_ARCH_ARM_A64
#include <arm_neon.h>

#include <cstring>
#include <utility>

#include "simd/isa/integer_kernels.hpp"

HWY_PUSH_ATTRIBUTES("arch=armv8.2-a+dotprod")

#include "simd/isa/integer_tile.hpp"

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

constexpr TileKernel arm_tiles = integer_tiles<ArmDot, 4, 4>();

}  // namespace
}  // namespace engine::simd

HWY_POP_ATTRIBUTES

const engine::simd::TileKernel& engine::simd::arm_dot_tiles() { return arm_tiles; }
#endif
