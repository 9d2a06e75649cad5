// The loop of a BlockKernel's tile. A file includes it where its instruction set is enabled.
//
// `Dot` has the instructions. A tile is `rows` by `vectors` of `lanes`, held as `Words` and `Floats`.
// `multiply` adds one quad to narrow sums, which hold `quads_per_run` of them before they must `widen`.
#pragma once

#include "simd/isa/integer_tile.hpp"

namespace engine::simd {

template <class Dot, Index Bits, Index Block, Index Rows>
class BlockTile {
 public:
  static void run(const Tile& tile) {
    const std::array<const float*, max_tile_rows> a = tile.a;
    const LevelFormat format = tile.levels;
    const Index group_bytes = header_bytes(format) + format.group / Block * block_bytes;
    const Index group_words = format.group / Block * (quads + 2);
    const Streams streams(format.groups, group_bytes);
    const Index turns = Rows <= 2 ? streams.length : 1;
    for (Index repeat = 0; repeat < tile.repeats; ++repeat) {
      const auto* b = reinterpret_cast<const std::byte*>(tile.b);
      for (Index column = 0; column < tile.columns; column += width, b += format.groups * group_bytes) {
        const std::byte* const factors = std::exchange(b, b + 4 * width);
        Floats sums[Rows * vectors] = {};
        for (Index turn = 0; turn < turns; ++turn) {
          for (Index group = turn; group < format.groups; group += turns)
            add_group(a, repeat * tile.a_advance + group * group_words, b + group * group_bytes, format,
                      streams.ahead(turn), sums);
        }
        ENGINE_EACH(i, Rows * vectors) {
          const Index at = column + i % vectors * Dot::lanes;
          Dot::store(sums[i] * load<Floats>(factors, i % vectors),
                     tile.c + (repeat * Rows + i / vectors) * tile.c_stride + at, tile.columns - at);
        }
      }
    }
  }

 private:
  using Words = typename Dot::Words;
  using Floats = typename Dot::Floats;
  static constexpr Index vectors = Dot::vectors;
  static constexpr Index width = vectors * Dot::lanes;
  static constexpr Index quads = Block / 4;
  static constexpr Index block_bytes = width * Block * Bits / 8;

  static Index header_bytes(const LevelFormat& format) { return (format.has_offsets ? 4 : 2) * width; }

  template <class Vector>
  static HWY_INLINE Vector load(const std::byte* first, Index i) {
    Vector vector;
    std::memcpy(&vector, first + i * sizeof(vector), sizeof(vector));
    return vector;
  }

  static HWY_INLINE Words quad_of(const std::byte* block, Index quad, Index v) {
    if constexpr (Bits == 8) return load<Words>(block, quad * vectors + v);
    const Words low = load<Words>(block, quad / 2 * vectors + v) >> (quad % 2 * 4) & 0x0f0f0f0f;
    if constexpr (Bits == 4) return low;
    const auto rest = load<Words>(block, quads / 2 * vectors + v);
    const Index at = quad * (Bits - 4);
    return low | ((at < 4 ? rest << (4 - at) : rest >> (at - 4)) & (Bits == 5 ? 0x10101010 : 0x30303030));
  }

  static HWY_INLINE void sum_block(const std::array<const float*, max_tile_rows>& a, Index k,
                                   const std::byte* block, Words* products) {
    constexpr Index run = std::min(quads, Dot::quads_per_run(Bits));
    ENGINE_EACH(part, quads / run) {
      Words narrow[Rows * vectors] = {};
      ENGINE_EACH(step, run) {
        Words weights[vectors];
        ENGINE_EACH(v, vectors) weights[v] = quad_of(block, part * run + step, v);
        ENGINE_EACH(i, Rows * vectors)
        narrow[i] = Dot::template multiply<Bits>(narrow[i], weights[i % vectors],
                                                 word_at(a[i / vectors], k + part * run + step));
      }
      ENGINE_EACH(i, Rows * vectors) products[i] = Dot::widen(part == 0 ? Words{} : products[i], narrow[i]);
    }
  }

  static HWY_INLINE void add_group(const std::array<const float*, max_tile_rows>& a, Index k,
                                   const std::byte* b, const LevelFormat& format, Index ahead, Floats* sums) {
    Floats scales[vectors];
    Floats offsets[vectors];
    ENGINE_EACH(v, vectors) {
      scales[v] = Dot::load_halves(b + 2 * v * Dot::lanes);
      offsets[v] = format.has_offsets ? Dot::load_halves(b + 2 * (width + v * Dot::lanes))
                                      : scales[v] * format.zero_point;
    }
    b += header_bytes(format);
    for (Index left = format.group; left > 0; left -= Block, k += quads + 2, b += block_bytes) {
      if constexpr (Rows <= 2) {
        ENGINE_EACH(line, (block_bytes + 4 * width + 63) / 64)
        __builtin_prefetch(b + ahead + 64 * line - 4 * width);
      }
      Words products[Rows * vectors];
      sum_block(a, k, b, products);
      ENGINE_EACH(i, Rows * vectors) {
        const float* const header = a[i / vectors] + k + quads;
        sums[i] = Dot::multiply_add(Dot::to_floats(products[i]) * header[0], scales[i % vectors], sums[i]);
        sums[i] = Dot::subtract_product(offsets[i % vectors], header[1], sums[i]);
      }
    }
  }
};

template <class Dot, Index Bits, Index Block>
constexpr BlockKernel block_kernel() {
  constexpr Index strip = Dot::vectors * Dot::lanes;
  TileKernel tiles{
      .lanes = strip, .tile_vectors = 32 / strip, .tile_rows = {Dot::rows, Dot::rows, Dot::rows, Dot::rows}};
  [&]<Index... Row>(std::integer_sequence<Index, Row...>) {
    (tiles.tiles[Row].fill(BlockTile<Dot, Bits, Block, Row + 1>::run), ...);
  }(std::make_integer_sequence<Index, Dot::rows>());
  tiles.dense_tiles = tiles.tiles;
  return {Bits, Block, Dot::has_signed_levels(Bits), tiles, encode_blocks<Block>};
}

template <class Dot>
constexpr BlockKernels block_kernels{block_kernel<Dot, 4, 32>(), block_kernel<Dot, 5, 32>(),
                                     block_kernel<Dot, 6, 16>(), block_kernel<Dot, 8, 32>()};

}  // namespace engine::simd
