// The matrix-product microkernels. Loops over arrays of vectors are unrolled so that those stay in registers.
#if defined(ENGINE_SIMD_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_TILE_INL
#undef ENGINE_SIMD_TILE_INL
#else
#define ENGINE_SIMD_TILE_INL
#endif

#include <utility>

#include "simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

/// Six rows of this many vectors, their operands and one broadcast value fill the register file.
inline constexpr Index tile_vectors = registers / 8;
static_assert(tile_vectors * lanes <= max_panel_width);

template <class Access>
HWY_INLINE void store_sums(const Tile& tile, Vector sum, Index row, Index column, Access access) {
  float* c = tile.c + row * tile.c_stride + column;
  access.store(finished(tile.accumulates ? sum + access.load(c) : sum, tile.finish, row, column, access), c);
}

/// For the last panel, whose columns end within a vector.
HWY_NOINLINE inline void store_ragged(const Tile& tile, const float* sums, Index rows, Index width) {
  for (Index row = 0; row < rows; ++row) {
    for_each_vector(tile.columns, [&](Index column, auto access) {
      store_sums(tile, hn::Load(d, sums + row * width + column), row, column, access);
    });
  }
}

/// Adds one step of depth to a tile of sums.
template <Index Rows, Index Vectors>
HWY_INLINE void multiply_step(const Tile& tile, Index k, const float* b, Vector* sums) {
  Vector panel_row[Vectors];
#pragma GCC unroll 32
  for (Index v = 0; v < Vectors; ++v) panel_row[v] = hn::LoadU(d, b + v * lanes);
#pragma GCC unroll 32
  for (Index row = 0; row < Rows; ++row) {
    const Vector a = splat(tile.a[row][k]);
#pragma GCC unroll 32
    for (Index v = 0; v < Vectors; ++v)
      sums[row * Vectors + v] = hn::MulAdd(a, panel_row[v], sums[row * Vectors + v]);
  }
}

template <Index Rows, Index Vectors>
HWY_INLINE void add_rows(const float* from, Index stride, Vector* sums) {
#pragma GCC unroll 32
  for (Index i = 0; i < Rows * Vectors; ++i)
    sums[i] = sums[i] + hn::LoadU(d, from + i / Vectors * stride + i % Vectors * lanes);
}

template <Index Rows, Index Vectors>
HWY_INLINE void store_tile(const Tile& tile, Vector* sums) {
  constexpr Index size = Rows * Vectors;
  if (tile.columns < Vectors * lanes) {
    HWY_ALIGN float spilled[size * lanes];
#pragma GCC unroll 32
    for (Index i = 0; i < size; ++i) hn::Store(sums[i], d, spilled + i * lanes);
    return store_ragged(tile, spilled, Rows, Vectors * lanes);
  }
  const Finish& finish = tile.finish;
  float* const c = tile.c;
  const Index c_stride = tile.c_stride;
  if (tile.accumulates) add_rows<Rows, Vectors>(c, c_stride, sums);
  if (finish.bias != nullptr) add_rows<Rows, Vectors>(finish.bias, 0, sums);
  if (finish.residual != nullptr) add_rows<Rows, Vectors>(finish.residual, finish.residual_stride, sums);
  if (finish.clamps) {
#pragma GCC unroll 32
    for (Index i = 0; i < size; ++i)
      sums[i] = at_most(at_least(sums[i], splat(finish.low)), splat(finish.high));
  }
#pragma GCC unroll 32
  for (Index i = 0; i < size; ++i) hn::StoreU(sums[i], d, c + i / Vectors * c_stride + i % Vectors * lanes);
}

template <Index Rows, Index Vectors>
void multiply_tile(const Tile& tile) {
  constexpr Index width = Vectors * lanes;
  constexpr Index size = Rows * Vectors;
  // A small tile, as in a product with one row, keeps several sets of sums to hide the latency of the adder.
  constexpr Index sets = size <= 2 ? 4 : size <= 4 ? 2 : 1;
  Vector sums[sets * size];
#pragma GCC unroll 32
  for (Index i = 0; i < sets * size; ++i) sums[i] = hn::Zero(d);

  if (tile.prefetches_output) {
    for (Index row = 0; row < Rows; ++row) {
#pragma GCC unroll 32
      for (Index column = 0; column < width; column += line_floats) {
        __builtin_prefetch(tile.c + row * tile.c_stride + column, 1, 3);
        if (tile.finish.residual != nullptr)
          __builtin_prefetch(tile.finish.residual + row * tile.finish.residual_stride + column, 0, 3);
      }
    }
  }

  const float* b = tile.b;
  const float* prefetch = tile.prefetch;
  const Index step = tile.step;
  const Index b_stride = tile.b_stride;
  for (Index segment = 0; segment < tile.segments; ++segment) {
    Index k = tile.segment_offsets[segment];
    Index left = tile.depth;
    for (; left >= sets;
         left -= sets, k += sets * step, b += sets * b_stride, prefetch += tile.prefetch_step) {
#pragma GCC unroll 32
      for (Index set = 0; set < sets; ++set)
        multiply_step<Rows, Vectors>(tile, k + set * step, b + set * b_stride, sums + set * size);
      if constexpr (sets == 1) __builtin_prefetch(prefetch, 0, 2);
      // One row streams its panel from memory, and the CPU's own prefetcher stops at each page.
      if constexpr (Rows == 1) {
#pragma GCC unroll 32
        for (Index i = 0; i < sets * width; i += line_floats) __builtin_prefetch(b + 1024 + i);
      }
    }
    if constexpr (sets > 1) {
      for (; left > 0; --left, k += step, b += b_stride) multiply_step<Rows, Vectors>(tile, k, b, sums);
    }
  }
#pragma GCC unroll 32
  for (Index i = size; i < sets * size; ++i) sums[i % size] = sums[i % size] + sums[i];
  store_tile<Rows, Vectors>(tile, sums);
}

template <Index... I>
decltype(Microkernels::tiles) all_tiles(std::integer_sequence<Index, I...> /*tiles*/) {
  decltype(Microkernels::tiles) tiles{};
  ((tiles[I / tile_vectors][I % tile_vectors] = multiply_tile<I / tile_vectors + 1, I % tile_vectors + 1>),
   ...);
  return tiles;
}

template <Index Rows>
HWY_INLINE void dot_some_rows(const Dots& dots, const float* matrix, float* out) {
  Vector sums[Rows];
#pragma GCC unroll 32
  for (Index row = 0; row < Rows; ++row) sums[row] = hn::Zero(d);
  const float* vector = dots.vector;
  for (const Index offset : dots.segments) {
    for_each_vector(dots.depth, [&](Index k, auto access) {
      const Vector x = access.load(vector + k);
#pragma GCC unroll 32
      for (Index row = 0; row < Rows; ++row)
        sums[row] = hn::MulAdd(access.load(matrix + row * dots.stride + offset + k), x, sums[row]);
    });
    vector += dots.depth;
  }
#pragma GCC unroll 32
  for (Index row = 0; row < Rows; ++row) out[row * dots.out_stride] = sum_of_lanes(sums[row]);
}

inline void dot_rows(const Dots& dots, Index rows, float* out) {
  Index row = 0;
  for (; row + 8 <= rows; row += 8)
    dot_some_rows<8>(dots, dots.matrix + row * dots.stride, out + row * dots.out_stride);
  for (; row < rows; ++row)
    dot_some_rows<1>(dots, dots.matrix + row * dots.stride, out + row * dots.out_stride);
}

inline void finish_rows(float* sums, Index rows, Index columns, const Finish& finish) {
  for (Index row = 0; row < rows; ++row, sums += columns) {
    for (Index i = 0; i < columns; ++i) {
      const float sum = sums[i] + (finish.bias != nullptr ? finish.bias[i] : 0) +
                        (finish.residual != nullptr ? finish.residual[row * finish.residual_stride + i] : 0);
      sums[i] = finish.clamps ? std::min(std::max(sum, finish.low), finish.high) : sum;
    }
  }
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
