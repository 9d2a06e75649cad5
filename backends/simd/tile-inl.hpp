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
inline constexpr Index tile_vectors = lanes >= 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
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
  for (Index v = 0; v < Vectors; ++v) panel_row[v] = hn::Load(d, b + v * lanes);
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

  const float* b = tile.b;
  const float* prefetch = tile.prefetch;
  const Index step = tile.step;
  for (Index segment = 0; segment < tile.segments; ++segment) {
    Index k = tile.segment_offsets[segment];
    const float* end = b + tile.depth * width;
    for (; end - b >= sets * width; k += sets * step, b += sets * width, prefetch += tile.prefetch_step) {
#pragma GCC unroll 32
      for (Index set = 0; set < sets; ++set)
        multiply_step<Rows, Vectors>(tile, k + set * step, b + set * width, sums + set * size);
      if constexpr (sets == 1) __builtin_prefetch(prefetch, 0, 2);
    }
    if constexpr (sets > 1) {
      for (; b != end; k += step, b += width) multiply_step<Rows, Vectors>(tile, k, b, sums);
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

/// Transposes the whole 4x4 blocks of `columns` rows of `depth` values. Returns the columns and depth done.
inline std::pair<Index, Index> transpose_blocks([[maybe_unused]] const float* from,
                                                [[maybe_unused]] Index from_stride,
                                                [[maybe_unused]] Index columns, [[maybe_unused]] Index depth,
                                                [[maybe_unused]] float* to,
                                                [[maybe_unused]] Index to_stride) {
#if HWY_TARGET == HWY_SCALAR
  return {0, 0};
#else
  const hn::FixedTag<float, 4> d4;
  for (Index column = 0; column + 4 <= columns; column += 4) {
    for (Index k = 0; k + 4 <= depth; k += 4) {
      const auto row = [&](Index i) { return hn::LoadU(d4, from + (column + i) * from_stride + k); };
      const auto low_even = hn::InterleaveLower(d4, row(0), row(2));
      const auto low_odd = hn::InterleaveLower(d4, row(1), row(3));
      const auto high_even = hn::InterleaveUpper(d4, row(0), row(2));
      const auto high_odd = hn::InterleaveUpper(d4, row(1), row(3));
      float* out = to + k * to_stride + column;
      hn::StoreU(hn::InterleaveLower(d4, low_even, low_odd), d4, out);
      hn::StoreU(hn::InterleaveUpper(d4, low_even, low_odd), d4, out + to_stride);
      hn::StoreU(hn::InterleaveLower(d4, high_even, high_odd), d4, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(d4, high_even, high_odd), d4, out + 3 * to_stride);
    }
  }
  return {columns / 4 * 4, depth / 4 * 4};
#endif
}

inline void transpose(const float* from, Index from_stride, Index rows, Index columns, float* to,
                      Index to_stride) {
  const auto [rows_done, columns_done] = transpose_blocks(from, from_stride, rows, columns, to, to_stride);
  for (Index k = rows_done == rows ? columns_done : 0; k < columns; ++k) {
    for (Index i = k < columns_done ? rows_done : 0; i < rows; ++i)
      to[k * to_stride + i] = from[i * from_stride + k];
  }
}

inline void pack(const float* b, Index depth_stride, Index column_stride, Index depth, Index columns,
                 Index width, float* panel) {
  if (column_stride == 1) {
    for (Index k = 0; k < depth; ++k) {
      for_each_vector(columns, [&](Index i, auto access) {
        hn::Store(access.load(b + k * depth_stride + i), d, panel + k * width + i);
      });
    }
    return;
  }
  if (columns < width) {
    for (Index k = 1; k <= depth; ++k) hn::Store(hn::Zero(d), d, panel + k * width - lanes);
  }
  if (depth_stride == 1) return transpose(b, column_stride, columns, depth, panel, width);
  for (Index k = 0; k < depth; ++k) {
    for (Index i = 0; i < columns; ++i) panel[k * width + i] = b[k * depth_stride + i * column_stride];
  }
}

template <Index Rows>
HWY_INLINE void dot_some_rows(const float* matrix, Index stride, const float* vector, Index depth,
                              float* out) {
  Vector sums[Rows];
#pragma GCC unroll 32
  for (Index row = 0; row < Rows; ++row) sums[row] = hn::Zero(d);
  for_each_vector(depth, [&](Index k, auto access) {
    const Vector x = access.load(vector + k);
#pragma GCC unroll 32
    for (Index row = 0; row < Rows; ++row)
      sums[row] = hn::MulAdd(access.load(matrix + row * stride + k), x, sums[row]);
  });
#pragma GCC unroll 32
  for (Index row = 0; row < Rows; ++row) out[row] = sum_of_lanes(sums[row]);
}

inline void dot_rows(const float* matrix, Index stride, Index rows, const float* vector, Index depth,
                     float* out, const Finish& finish) {
  Index row = 0;
  for (; row + 8 <= rows; row += 8) dot_some_rows<8>(matrix + row * stride, stride, vector, depth, out + row);
  for (; row < rows; ++row) dot_some_rows<1>(matrix + row * stride, stride, vector, depth, out + row);
  for (row = 0; row < rows; ++row) {
    const float sum = out[row] + (finish.bias != nullptr ? finish.bias[row] : 0) +
                      (finish.residual != nullptr ? finish.residual[row] : 0);
    out[row] = finish.clamps ? std::min(std::max(sum, finish.low), finish.high) : sum;
  }
}

}  // namespace engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
