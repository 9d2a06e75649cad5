// The microkernels for levels and for weights in few bits, other than the integer tiles. Like those of
// microkernels.hpp, they are compiled for each instruction set.
#pragma once

#include "simd/isa/microkernels.hpp"

namespace engine::simd {

/// What becomes of scaled sums. The first stage clamps them and may round them to levels. The second, if
/// there is one, scales that, adds a residual and clamps again. All levels here are relative to their zero
/// point.
struct Requantization {
  struct Stage {
    float factor = 1;
    float low = -std::numeric_limits<float>::infinity();
    float high = std::numeric_limits<float>::infinity();
  };

  Stage first;
  bool rounds_first = false;
  std::optional<Stage> second;
  DType residual_dtype = DType::float32;
  float residual_factor = 1;
  float residual_offset = 0;
  /// Of the result. With int32 the sums are only corrected for their zero points.
  DType dtype = DType::float32;
  std::int32_t zero_point = 0;
};

/// A block of sums, of at most `max_columns`. The true sum is `sums[row][column] + column_factor *
/// column_sums[column] + row_sums[row] * row_factors[column]`.
struct IntegerSums {
  static constexpr Index max_columns = 128;

  const void* sums = nullptr;  // in rows of whole vectors
  bool are_floats = false;     // and then need no correction
  Index stride = 0;
  Index rows = 0;
  Index columns = 0;
  const std::int32_t* column_sums = nullptr;
  std::int32_t column_factor = 0;
  const std::int32_t* row_sums = nullptr;
  const std::int32_t* row_factors = nullptr;
};

/// The other operands of a requantisation, from the block's first row and column on.
struct RequantizedOperands {
  const float* scale = nullptr;
  Index scale_stride = 0;
  const float* bias = nullptr;
  const void* residual = nullptr;
  Index residual_stride = 0;
  void* output = nullptr;
  Index output_stride = 0;
  /// In elements, from this block to the one that probably comes next, which is fetched meanwhile.
  Index residual_ahead = 0;
  Index output_ahead = 0;
};

/// y = of_a * a + of_b * b + of_product * a * b, with all three as levels less their zero points.
struct LevelCombination {
  bool is_signed;
  std::array<float, 3> zero_points;  // of a, b and y
  float of_a;
  float of_b;
  float of_product;
};

/// How a prepacked weight holds its numbers. Half floats lie as floats would. Levels are unsigned and come in
/// groups along the depth: for each vector of columns its scales, its zero points as bytes, and then words of
/// consecutive levels.
enum class WeightType : std::uint8_t { float16, bfloat16, uint8, uint4 };
inline constexpr Index group_header_bytes = 5;  // per column

struct CompactKernels {
  /// By vectors - 1.
  std::array<PanelUnpacker, max_tile_vectors> unpack;
  /// Tiles of one row that decode the panel as they go.
  TileKernel one_row;
};

/// Part of a quantised matrix as a graph stores it, in blocks along its rows.
struct StoredLevels {
  /// A scale or a zero point for each block.
  struct Numbers {
    const void* first;
    DType dtype;
    Index row_stride;
    Index block_stride;
  };

  const std::uint8_t* bytes;  // of the first row
  Index row_stride;
  bool is_packed;     // two levels to a byte
  std::uint8_t flip;  // makes signed levels unsigned
  Index block_size;   // a multiple of the lanes, as the columns are
  Numbers scales;
  Numbers zero_points;
  Index rows;
  Index first_column;
  Index columns;
};

/// Keys or values as a KV cache holds them, in rows of whole vectors.
struct CacheRows {
  const void* first;
  Index stride;
  Index count;
  Index width;
  const void* ahead;  // as many rows from here on are fetched meanwhile
};

/// Attention's two products for a few queries.
struct CacheKernels {
  static constexpr Index most_rows = 4;
  /// By the number of rows in `in` and `out`, less 1.
  using Products = std::array<void (*)(const CacheRows& cache, const float* in, Index in_stride, float* out,
                                       Index out_stride),
                              most_rows>;

  /// Each query times each key. It writes whole vectors.
  Products score;
  /// Adds the values, each times its weight.
  Products blend;
};

struct LowPrecisionKernels {
  void (*requantize)(const Requantization& plan, const IntegerSums& sums,
                     const RequantizedOperands& operands);
  /// Widens `low` and `high` to cover the values. Both become NaN if one is.
  void (*widen_range)(const float* values, Index count, float& low, float& high);
  void (*combine_levels)(const LevelCombination& plan, const std::uint8_t* a, const std::uint8_t* b,
                         std::uint8_t* y, Index count);
  WindowFunction depthwise;  // on `WindowRow::levels`
  void (*max_pool)(const WindowRow& row, std::uint8_t* output);
  std::array<CompactKernels, 4> compact;  // by WeightType
  /// Writes their values as rows without gaps.
  void (*expand_levels)(const StoredLevels& levels, float* into);
  std::array<CacheKernels, 2> cache;  // for float32 and float16
};

const LowPrecisionKernels& low_precision_kernels();

}  // namespace engine::simd
