// The loop of an integer tile. A file includes it where its instruction set is enabled.
#pragma once

#include <cstring>
#include <utility>

#include "simd/isa/integer_kernels.hpp"

namespace engine::simd {

static inline std::int32_t word_at(const void* at, Index i) {
  std::int32_t word;
  std::memcpy(&word, static_cast<const std::byte*>(at) + 4 * i, sizeof(word));
  return word;
}

/// `Dot` has the instructions: `lanes` sums in a `Sums`, `a_words` for each step of a row, `splat`, `store`,
/// `load` for a vector's two quads and `add` for one step.
template <class Dot, Index Rows, Index Vectors>
void multiply_levels(const Tile& tile) {
  constexpr Index width = Vectors * Dot::lanes;
  const float* prefetch = tile.prefetch;
  for (Index repeat = 0; repeat < tile.repeats; ++repeat) {
    Index k = repeat * tile.a_advance;
    typename Dot::Sums sums[Rows * Vectors];
#pragma GCC unroll 32
    for (Index i = 0; i < Rows * Vectors; ++i) sums[i] = Dot::splat(word_at(tile.a[i / Vectors], k - 1));
    const float* const end = tile.b + tile.depth * 2 * width;
    for (const float* b = tile.b; b != end; b += 2 * width, k += Dot::a_words) {
      typename Dot::Weights weights[Vectors];
#pragma GCC unroll 32
      for (Index v = 0; v < Vectors; ++v)
        weights[v] = Dot::load(b + v * Dot::lanes, b + width + v * Dot::lanes);
#pragma GCC unroll 32
      for (Index i = 0; i < Rows * Vectors; ++i)
        sums[i] = Dot::add(sums[i], tile.a[i / Vectors] + k, weights[i % Vectors]);
      if constexpr (Rows == 1) {  // the panel streams from memory
        for (Index i = 0; i < 2 * width; i += line_floats) __builtin_prefetch(b + 1024 + i);
      } else {
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += tile.prefetch_step;
      }
    }
    float* const c = tile.c + repeat * Rows * tile.c_stride;
    const Index c_stride = tile.c_stride;
#pragma GCC unroll 32
    for (Index i = 0; i < Rows * Vectors; ++i)
      Dot::store(sums[i], c + i / Vectors * c_stride + i % Vectors * Dot::lanes);
  }
}

template <class Dot, Index Rows, Index Vectors>
constexpr TileKernel integer_tiles() {
  TileKernel kernel{.lanes = Dot::lanes, .tile_vectors = Vectors, .tile_rows = {Rows, Rows, Rows, Rows}};
  [&]<Index... I>(std::integer_sequence<Index, I...>) {
    ((kernel.tiles[I / Vectors][I % Vectors] = multiply_levels<Dot, I / Vectors + 1, I % Vectors + 1>), ...);
  }(std::make_integer_sequence<Index, Rows * Vectors>());
  kernel.dense_tiles = kernel.tiles;
  return kernel;
}

}  // namespace engine::simd
