// The innermost loops, on float32. They alone are compiled once per instruction set; the code that blocks,
// packs and threads around them is compiled once and reads the vector width from this table.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "engine/graph/op.hpp"
#include "ops/window.hpp"

namespace engine::simd {

using Index = std::int64_t;

inline constexpr Index max_tile_rows = 6;
inline constexpr Index max_tile_vectors = 4;
inline constexpr Index max_panel_width = 64;

/// What happens to sums before they leave the registers: bias and residual are added, then they are clamped.
struct Finish {
  const float* bias = nullptr;  // per column
  const float* residual = nullptr;
  Index residual_stride = 0;
  bool clamps = false;
  float low = 0;
  float high = 0;
};

/// A few rows of A times one packed panel of B. Each row is read in `segments` runs of `depth` values, which
/// is how a convolution reads its window in place.
struct Tile {
  std::array<const float*, max_tile_rows> a;
  const Index* segment_offsets;
  Index segments;
  Index depth;
  Index step;      // between the values of a run
  const float* b;  // [segments * depth][vectors * lanes], aligned
  float* c;
  Index c_stride;
  Index columns;
  bool accumulates;  // adds to what C holds
  Finish finish;
  const float* prefetch;  // moves on by `prefetch_step` floats with each step of depth
  Index prefetch_step;
};

/// One elementwise operator over a block of rows. Bools are 0 or 1 here.
struct Block {
  std::array<const void*, 3> inputs;
  std::array<Index, 3> input_strides;
  void* output;
  Index output_stride;
  Index rows;
  Index columns;
};
using BlockFunction = void (*)(const Block&);

enum class Combine : std::uint8_t { sum, max, min };

/// One output row of a depthwise convolution or a pooling, channels last.
struct WindowRow {
  const float* image;
  const detail::WindowAxis* y;
  const detail::WindowAxis* x;
  Index row;
  Index channels;
  const float* weights;  // [taps][channels]
  bool counts_padding;
  float* output;
  Finish finish;
};
using WindowFunction = void (*)(const WindowRow&);

/// Adds what one output row contributes to a gradient: that of the image or, for a depthwise convolution,
/// that of the weights.
struct WindowGradientRow {
  const float* image;
  const detail::WindowAxis* y;
  const detail::WindowAxis* x;
  Index row;
  Index channels;
  bool counts_padding;
  const float* dy;
  float* gradient;
};
using WindowGradientFunction = void (*)(const WindowGradientRow&);

/// The transforms of Winograd's F(m x m, 3 x 3), which works on n x n points with n = m + 2.
struct WinogradTransforms {
  /// From [9][width] to n * n rows.
  void (*weights)(const float* in, Index width, float* out, Index out_stride);
  /// From the channels of n x n pixels to n * n rows.
  void (*input)(const float* const* pixels, Index channels, float* out, Index out_stride);
  /// From n * n rows to `height` x `width` pixels, of an image whose lines have `line` pixels.
  void (*output)(const float* in, Index in_stride, Index channels, Index height, Index width, Index line,
                 const Finish& finish, float* out, Index pixel_stride);
};

struct Microkernels {
  Index panel_width() const { return tile_vectors * lanes; }

  const char* target;
  Index lanes;
  Index tile_vectors;

  /// Indexed by rows - 1 and vectors - 1.
  std::array<std::array<void (*)(const Tile&), max_tile_vectors>, max_tile_rows> tiles;
  /// Copies [depth][columns] of a strided matrix to rows of `width`, filled up with zeros.
  void (*pack)(const float* b, Index depth_stride, Index column_stride, Index depth, Index columns,
               Index width, float* panel);
  /// Makes the `rows` of a matrix, each `columns` consecutive values, the columns of another.
  void (*transpose)(const float* from, Index from_stride, Index rows, Index columns, float* to,
                    Index to_stride);
  /// out[i] = matrix[i] . vector, finished as one row.
  void (*dot_rows)(const float* matrix, Index stride, Index rows, const float* vector, Index depth,
                   float* out, const Finish& finish);

  WinogradTransforms winograd2;
  WinogradTransforms winograd4;

  /// Null if the operator has no vector form.
  BlockFunction (*elementwise)(std::string_view op);

  WindowFunction depthwise;
  WindowFunction max_pool;
  WindowFunction avg_pool;
  WindowGradientFunction depthwise_weight_gradient;
  WindowGradientFunction max_pool_gradient;
  WindowGradientFunction avg_pool_gradient;

  /// These three may work in place. With `zero_if_masked`, a row of -infinity gives zeros instead of NaN.
  void (*softmax)(const float* in, float* out, Index count, bool zero_if_masked);
  void (*log_softmax)(const float* in, float* out, Index count);
  void (*layer_norm)(const float* in, const float* gamma, const float* beta, float* out, Index count,
                     float epsilon);
  /// Writes dx for one row, and adds to the gradients of gamma and beta.
  void (*layer_norm_gradient)(const float* x, const float* gamma, const float* dy, Index count, float epsilon,
                              float* dx, float* d_gamma, float* d_beta);
  /// Per column, the sum of a and then the sum of a * (x - centre). Without `a`, it is x - centre too.
  void (*centred_sums)(const float* a, const float* x, const float* centre, Index rows, Index columns,
                       float* sums);
  /// Combines the `rows` of a matrix, into one value per column, divided by `divisor`.
  void (*reduce)(Combine combine, const float* in, Index rows, Index stride, Index columns, float divisor,
                 float* out);
};

/// Those of the best instruction set that this CPU has.
const Microkernels& microkernels();

}  // namespace engine::simd
