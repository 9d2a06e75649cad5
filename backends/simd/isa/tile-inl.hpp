// The matrix-product microkernels. Loops over arrays of vectors are unrolled so that those stay in registers.
#if defined(ENGINE_SIMD_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ENGINE_SIMD_TILE_INL
#undef ENGINE_SIMD_TILE_INL
#else
#define ENGINE_SIMD_TILE_INL
#endif

#include <utility>

#include "simd/isa/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace engine::simd::HWY_NAMESPACE {

// A tile's sums, one row of the panel and one broadcast value fill the register file. With 16 registers, the
// instructions that a core can issue run out before its multipliers do, above all when another thread shares
// it. So the tile is 4 x 3, which loads least, and its loop is unrolled.
inline constexpr Index tile_vectors = registers == 32 ? 4 : HWY_NATIVE_FMA ? 3 : 2;
inline constexpr Index unrolled_steps = tile_vectors == 3 ? 4 : 1;
inline constexpr Index steps_per_prefetch = tile_vectors == 3 ? 2 : 1;
constexpr Index tile_rows(Index vectors) { return std::min(max_tile_rows, (registers - 1) / vectors - 1); }
static_assert(tile_vectors * lanes <= max_panel_width);

/// For the last panel, whose columns end within a vector.
HWY_NOINLINE inline void store_ragged(const Tile& tile, const float* sums, Index first_row, Index rows,
                                      Index width) {
  for (Index row = first_row; row < first_row + rows; ++row, sums += width) {
    float* c = tile.c + row * tile.c_stride;
    for_each_vector(tile.columns, [&](Index column, auto access) {
      const Vector sum = hn::Load(d, sums + column);
      access.store(
          finished(tile.accumulates ? sum + access.load(c + column) : sum, tile.finish, row, column, access),
          c + column);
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

/// How far a tile has come along the depth.
struct DepthCursor {
  Index k;
  const float* b;
  const float* prefetch;
};

/// Goes on in rounds of `Steps`, which take turns among `Sets` of sums.
template <Index Rows, Index Vectors, bool IsDense, Index Steps, Index Sets>
HWY_INLINE void multiply_rounds(const Tile& tile, Index rounds, DepthCursor& at, Vector* sums) {
  const Index step = IsDense ? 1 : tile.step;
  const Index b_stride = IsDense ? Vectors * lanes : tile.b_stride;
#pragma GCC unroll 1
  for (; rounds > 0; --rounds) {
#pragma GCC unroll 32
    for (Index i = 0; i < Steps; ++i) {
      multiply_step<Rows, Vectors>(tile, at.k + (IsDense ? i : 0), at.b + i * b_stride,
                                   sums + i % Sets * Rows * Vectors);
      if constexpr (!IsDense) advance(at.k, step);
      if (Sets > 1 || i % steps_per_prefetch != 0 || Steps < steps_per_prefetch) continue;
      __builtin_prefetch(at.prefetch, 0, 2);
      advance(at.prefetch, steps_per_prefetch * tile.prefetch_step);
    }
    // One row streams its panel from memory, and the CPU's own prefetcher stops at each page.
    if constexpr (Rows == 1) {
#pragma GCC unroll 32
      for (Index i = 0; i < Steps * Vectors * lanes; i += line_floats) __builtin_prefetch(at.b + 1024 + i);
    }
    if constexpr (IsDense) advance(at.k, Steps);
    advance(at.b, Steps * b_stride);
  }
}

/// For one row and a B that is in no cache. A core gets more of the bandwidth from four streams than from
/// one, so each quarter of the depth has its own set of sums. Near its end, each fetches the start of its
/// next one.
template <Index Vectors>
HWY_INLINE void multiply_quarters(const Tile& tile, DepthCursor& at, Vector* sums) {
  const Index quarter = tile.depth / 4;
  const Index lead = std::min(quarter, 256 / (Vectors * lanes));
  const Index apart = quarter * tile.b_stride;
  for (Index left = quarter; left > 0; --left, advance(at.k, tile.step), advance(at.b, tile.b_stride)) {
    const float* ahead = at.b + (left > lead ? lead : lead + tile.depth - quarter) * tile.b_stride;
#pragma GCC unroll 4
    for (Index i = 0; i < 4; ++i) {
      multiply_step<1, Vectors>(tile, at.k + i * quarter * tile.step, at.b + i * apart, sums + i * Vectors);
#pragma GCC unroll 4
      for (Index line = 0; line < Vectors * lanes; line += line_floats)
        __builtin_prefetch(ahead + i * apart + line);
    }
  }
  at.k += 3 * quarter * tile.step;
  at.b += 3 * apart;
}

/// `last` accesses each row's last vector.
template <Index Rows, Index Vectors, class Access>
HWY_INLINE void add_rows(const float* from, Index stride, Access last, Vector* sums) {
#pragma GCC unroll 32
  for (Index i = 0; i < Rows * Vectors; ++i) {
    const float* at = from + i / Vectors * stride + i % Vectors * lanes;
    sums[i] = sums[i] + (i % Vectors + 1 < Vectors ? Whole::load(at) : last.load(at));
  }
}

template <Index Rows, Index Vectors, class Access>
HWY_INLINE void store_rows(const Tile& tile, Index first_row, Access last, Vector* sums) {
  constexpr Index size = Rows * Vectors;
  const Finish& finish = tile.finish;
  const Index c_stride = tile.c_stride;
  float* const c = tile.c + first_row * c_stride;
  if (tile.accumulates) add_rows<Rows, Vectors>(c, c_stride, last, sums);
  if (finish.bias != nullptr) add_rows<Rows, Vectors>(finish.bias, 0, last, sums);
  if (finish.residual != nullptr)
    add_rows<Rows, Vectors>(finish.residual + first_row * finish.residual_stride, finish.residual_stride,
                            last, sums);
  if (finish.clamps) {
#pragma GCC unroll 32
    for (Index i = 0; i < size; ++i)
      sums[i] = at_most(at_least(sums[i], splat(finish.low)), splat(finish.high));
  }
#pragma GCC unroll 32
  for (Index i = 0; i < size; ++i) {
    float* at = c + i / Vectors * c_stride + i % Vectors * lanes;
    i % Vectors + 1 < Vectors ? Whole::store(sums[i], at) : last.store(sums[i], at);
  }
}

template <Index Rows, Index Vectors>
HWY_INLINE void store_tile(const Tile& tile, Index first_row, Vector* sums) {
  // With AVX-512 a mask costs nothing.
  if (HWY_MEM_OPS_MIGHT_FAULT && HWY_LIKELY(tile.columns == Vectors * lanes))
    return store_rows<Rows, Vectors>(tile, first_row, Whole(), sums);
  if constexpr (has_masked_access) {
    store_rows<Rows, Vectors>(tile, first_row, Partial{tile.columns - (Vectors - 1) * lanes}, sums);
  } else {
    HWY_ALIGN float spilled[Rows * Vectors * lanes];
#pragma GCC unroll 32
    for (Index i = 0; i < Rows * Vectors; ++i) hn::Store(sums[i], d, spilled + i * lanes);
    store_ragged(tile, spilled, first_row, Rows, Vectors * lanes);
  }
}

template <Index Rows, Index Vectors>
HWY_INLINE void prefetch_rows(const float* first, Index stride) {
#pragma GCC unroll 32
  for (Index row = 0; row < Rows; ++row) {
#pragma GCC unroll 32
    for (Index column = 0; column < Vectors * lanes; column += line_floats)
      __builtin_prefetch(first + row * stride + column);
  }
}

template <Index Rows, Index Vectors, bool IsDense, bool Streams = false>
void multiply_tiles(const Tile& tile) {
  constexpr Index size = Rows * Vectors;
  // A small tile, as in a product with one row, keeps several sets of sums to hide the latency of the adder.
  constexpr Index sets = Streams || size <= 2 ? 4 : size <= 4 ? 2 : 1;
  constexpr std::size_t steps = std::max(sets, unrolled_steps);
  DepthCursor at{.k = 0, .b = nullptr, .prefetch = tile.prefetch};
  for (Index repeat = 0; repeat < tile.repeats; ++repeat) {
    const Index row = repeat * Rows;
    if (tile.prefetches_output) {
      prefetch_rows<Rows, Vectors>(tile.c + row * tile.c_stride, tile.c_stride);
      if (const Finish& finish = tile.finish; finish.residual != nullptr)
        prefetch_rows<Rows, Vectors>(finish.residual + row * finish.residual_stride, finish.residual_stride);
    }
    Vector sums[sets * size];
#pragma GCC unroll 32
    for (Index i = 0; i < sets * size; ++i) sums[i] = hn::Zero(d);

    at.b = tile.b;
    const auto depth = static_cast<std::size_t>(tile.depth);
    Index segment = 0;
    do {
      at.k = tile.segment_offsets[segment] + repeat * tile.a_advance;
      if constexpr (Streams) {
        multiply_quarters<Vectors>(tile, at, sums);
      } else {
        multiply_rounds<Rows, Vectors, IsDense, steps, sets>(tile, depth / steps, at, sums);
      }
      multiply_rounds<Rows, Vectors, IsDense, 1, 1>(tile, depth % steps, at, sums);
    } while (++segment < tile.segments);
#pragma GCC unroll 32
    for (Index i = size; i < sets * size; ++i) sums[i % size] = sums[i % size] + sums[i];
    store_tile<Rows, Vectors>(tile, row, sums);
  }
}

template <bool IsDense, Index... I>
TileKernel::Tiles all_tiles(std::integer_sequence<Index, I...> /*tiles*/) {
  TileKernel::Tiles tiles{};
  ((tiles[I / tile_vectors][I % tile_vectors] =
        multiply_tiles<std::min(I / tile_vectors + 1, tile_rows(I % tile_vectors + 1)), I % tile_vectors + 1,
                       IsDense>),
   ...);
  return tiles;
}

template <Index... I>
TileKernel::Tiles::value_type streaming_tiles(std::integer_sequence<Index, I...> /*vectors*/) {
  return {multiply_tiles<1, I + 1, false, true>...};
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

/// A few rows at a time, from end to end, so that memory is read in order.
inline void weigh_rows(const Dots& dots, Index columns, float* out) {
  std::fill_n(out, columns, 0.0F);
  const auto add_rows_from = [&]<Index Rows>(Index first) HWY_ATTR {
    const float* matrix = dots.matrix + first * dots.stride;
    Vector weights[Rows];
#pragma GCC unroll 8
    for (Index row = 0; row < Rows; ++row) weights[row] = splat(dots.vector[first + row]);
    for_each_vector(columns, [&, stride = dots.stride](Index i, auto access) {
      Vector sum = hn::Zero(d);
#pragma GCC unroll 8
      for (Index row = 0; row < Rows; ++row)
        sum = hn::MulAdd(access.load(matrix + row * stride + i), weights[row], sum);
      access.store(access.load(out + i) + sum, out + i);
    });
  };
  Index row = 0;
  for (; row + 8 <= dots.depth; row += 8) add_rows_from.template operator()<8>(row);
  for (; row < dots.depth; ++row) add_rows_from.template operator()<1>(row);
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
