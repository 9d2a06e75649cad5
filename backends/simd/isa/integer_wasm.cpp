// WebAssembly's dot product, which sums a pair of 16-bit values into each lane.
#include <hwy/base.h>

#if HWY_ARCH_WASM
#include <wasm_simd128.h>

#include "simd/isa/integer_tile.hpp"

namespace engine::simd {
namespace {

struct WasmDot {
  static constexpr Index lanes = 4;
  static constexpr Index a_words = 4;
  using Sums = v128_t;
  using Weights = std::array<v128_t, a_words>;

  static Sums splat(std::int32_t value) { return wasm_i32x4_splat(value); }
  static void store(Sums sums, void* to) { wasm_v128_store(to, sums); }
  static Weights load(const void* first, const void* second) {
    // The first pair of each quad, and then the second.
    const auto pairs = [](const void* from) {
      const v128_t quads = wasm_v128_load(from);
      return wasm_i16x8_shuffle(quads, quads, 0, 2, 4, 6, 1, 3, 5, 7);
    };
    return {wasm_i16x8_extend_low_i8x16(pairs(first)), wasm_i16x8_extend_high_i8x16(pairs(first)),
            wasm_i16x8_extend_low_i8x16(pairs(second)), wasm_i16x8_extend_high_i8x16(pairs(second))};
  }
  static Sums add(Sums sums, const float* a, const Weights& weights) {
    for (Index i = 0; i < a_words; ++i)
      sums = wasm_i32x4_add(sums, wasm_i32x4_dot_i16x8(wasm_v128_load32_splat(a + i), weights[i]));
    return sums;
  }
};

constexpr TileKernel wasm_tiles = integer_tiles<WasmDot, 4, 2>();

}  // namespace

const TileKernel& wasm_dot_tiles() { return wasm_tiles; }

}  // namespace engine::simd
#endif
