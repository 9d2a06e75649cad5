// Exact products of 8-bit levels. Highway lacks the instructions, so each set of them has a file of its own.
//
// A step of the depth is eight values. A panel of B holds int8 in words of four consecutive ones, a *quad*,
// with a row of words for each quad. The rows of A are *encoded* first, into whatever the tiles read.
#pragma once

#include "simd/isa/microkernels.hpp"

namespace engine::simd {

inline constexpr Index integer_step = 8;

/// Rows of unsigned levels; signed ones are that after `flip`.
struct LevelRows {
  const std::uint8_t* first;
  Index stride;
  const std::uint8_t* end;  // of the memory that may be read
  Index rows;
  Index depth;
  std::uint8_t flip;
  std::uint8_t zero_point;
};

/// A quad of A, or a part of one, that was taken out of its row since the tiles could overflow with it.
struct Outlier {
  std::int32_t bytes;
  std::int32_t row;
  std::int32_t quad;
};

/// Where the encoded rows go.
struct EncodingSpace {
  /// In words. The last one before each row is the value that its sums start from.
  static Index stride_for(Index depth) {
    return (detail::round_up(depth, 32) / 2 + 2 * line_floats - 1) / line_floats * line_floats | line_floats;
  }
  static Index outliers_for(Index rows, Index depth) { return rows * depth / 16 + 64; }

  std::int32_t* rows;
  Index stride;
  std::int32_t* row_sums;  // of the levels less their zero point; may be null
  Outlier* outliers;
  Index columns;  // how many the rows will meet
};

struct EncodedRows {
  const TileKernel* tiles = nullptr;
  /// What was subtracted from each level.
  std::int32_t base = 0;
  std::span<const Outlier> outliers{};
  void (*add_outliers)(std::span<const Outlier> outliers, const void* panel, Index vectors,
                       std::int32_t* sums, Index stride) = nullptr;
};

/// Products of weights of 4 to 8 bits with floats that are rounded to int8, block by block.
///
/// A block of a row is its levels, its scale, and the sum of its rounded values. A panel is *strips* of
/// `tiles.lanes` columns. A strip starts with a float32 factor for each column. Each group of the depth then
/// has a float16 scale for each column, perhaps float16 offsets, and its blocks, where `weight = (level *
/// scale - offset) * factor`. A block is *planes* of one word per column. With 8 bits a plane is a quad.
/// Otherwise it has the low four bits of two quads, and a last plane has any further bits of all.
struct BlockKernel {
  Index planes() const { return block * bits / 32; }
  Index words_per_block() const { return block / 4 + 2; }

  Index bits;
  Index block;
  bool has_signed_levels;
  TileKernel tiles;
  void (*encode)(const float* row, Index depth, float* into);
};
/// By rising size.
using BlockKernels = std::array<BlockKernel, 4>;

struct IntegerKernels {
  const char* name;
  /// `encode` may choose others of their shape instead.
  const TileKernel* tiles;
  EncodedRows (*encode)(const LevelRows& rows, const EncodingSpace& space, const TileKernel& tiles);
  const BlockKernels* blocks = nullptr;
};

/// The best that this CPU has, among the instruction sets that Highway is allowed.
const IntegerKernels& integer_kernels();

// Each exists on its architecture only.
const IntegerKernels& avx2_integer_kernels();
const IntegerKernels& avx_vnni_integer_kernels();
const TileKernel& avx512_vnni_tiles();
const BlockKernels& avx512_vnni_blocks();
const TileKernel& arm_dot_tiles();
const BlockKernels& arm_dot_blocks();
const TileKernel& wasm_dot_tiles();

/// The `encode` of a BlockKernel, in AVX2 or NEON.
template <Index Block>
void encode_blocks(const float* row, Index depth, float* into);

}  // namespace engine::simd
