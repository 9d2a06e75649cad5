// The choice of the integer kernels, and those in plain code.
#include "simd/isa/integer_kernels.hpp"

#include <hwy/base.h>

#include "platform/cpu_features.hpp"
#include "simd/isa/integer_tile.hpp"

namespace engine::simd {
namespace {

struct PlainDot {
  static constexpr Index lanes = 8;
  static constexpr Index a_words = 2;
  using Sums = std::array<std::uint32_t, lanes>;  // they may wrap around
  using Weights = std::array<std::array<std::int16_t, lanes>, integer_step>;

  static Sums splat(std::int32_t value) {
    Sums sums;
    sums.fill(value);
    return sums;
  }
  static void store(const Sums& sums, void* to) { std::memcpy(to, sums.data(), sizeof(sums)); }
  static Weights load(const void* first, const void* second) {
    Weights weights;
    for (Index k = 0; k < integer_step; ++k) {
      for (Index i = 0; i < lanes; ++i)
        weights[k][i] = std::int16_t{static_cast<const std::int8_t*>(k < 4 ? first : second)[4 * i + k % 4]};
    }
    return weights;
  }
  static Sums add(Sums sums, const void* a, const Weights& weights) {
    for (Index k = 0; k < integer_step; ++k) {
      for (Index i = 0; i < lanes; ++i)
        sums[i] += static_cast<std::int16_t>(static_cast<const std::int8_t*>(a)[k] * weights[k][i]);
    }
    return sums;
  }
};

constexpr TileKernel plain_tiles = integer_tiles<PlainDot, 4, 1>();

/// Bytes less 128, for tiles that multiply signed numbers.
template <class Level>
EncodedRows encode_signed(const LevelRows& rows, const EncodingSpace& space, const TileKernel& tiles) {
  const Index depth = rows.depth;
  const auto flip = static_cast<std::uint8_t>(rows.flip ^ 128);
  for (Index row = 0; row < rows.rows; ++row) {
    const std::uint8_t* from = rows.first + row * rows.stride;
    std::int32_t* words = space.rows + row * space.stride;
    auto* to = reinterpret_cast<Level*>(words);
    std::int32_t sum = 0;
    for (Index k = 0; k < depth; ++k) sum += to[k] = static_cast<std::int8_t>(from[k] ^ flip);
    std::fill_n(to + depth, integer_step, 0);
    words[-1] = 0;
    if (space.row_sums != nullptr)
      space.row_sums[row] = static_cast<std::int32_t>(sum + (128 - rows.zero_point) * depth);
  }
  return {&tiles, 128};
}

}  // namespace

const IntegerKernels& integer_kernels() {
  [[maybe_unused]] const detail::CpuFeatures& cpu = detail::cpu_features();
  [[maybe_unused]] const Index lanes = microkernels().lanes;
#if HWY_ARCH_X86
  const IntegerKernels& vnni = avx_vnni_integer_kernels();
  static const IntegerKernels avx512{"AVX-512 VNNI", &avx512_vnni_tiles(), vnni.encode,
                                     &avx512_vnni_blocks()};
  if (lanes >= 16 && cpu.avx512_vnni) return avx512;
  // A CPU with both gets here only in a test of AVX2.
  if (lanes >= 8) return cpu.avx_vnni && !cpu.avx512_vnni ? vnni : avx2_integer_kernels();
#elif HWY_ARCH_ARM_A64
  static const IntegerKernels arm{"Arm dot product", &arm_dot_tiles(), encode_signed<std::int8_t>,
                                  &arm_dot_blocks()};
  if (lanes >= 4 && cpu.arm_dot_product) return arm;
#elif HWY_ARCH_WASM
  static const IntegerKernels wasm{"SIMD128", &wasm_dot_tiles(), encode_signed<std::int16_t>};
  if (lanes >= 4) return wasm;
#endif
  static constexpr IntegerKernels plain{"plain code", &plain_tiles, encode_signed<std::int8_t>};
  return plain;
}

}  // namespace engine::simd
