// The innermost loops, on float32. They alone are compiled once per instruction set; the code that blocks,
// packs and threads around them is compiled once and reads the vector width from this table.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include <limits>
#include <span>
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "engine/graph/op.hpp"
#include "ops/window.hpp"
#include "platform/cpu_features.hpp"
#include "simd/elementwise/chain_program.hpp"

/// A loop that is unrolled, so that the arrays of vectors which it indexes stay in registers.
#define ENGINE_EACH(index, count) _Pragma("GCC unroll 32") for (Index index = 0; (index) < (count); ++(index))

namespace engine::simd {

using Index = std::int64_t;

inline constexpr Index line_floats = 16;  // of a cache line
inline constexpr Index max_tile_rows = 6;
inline constexpr Index common_tile_rows = 12;  // a multiple of each whole tile's
inline constexpr Index max_tile_vectors = 4;
inline constexpr Index max_panel_width = 64;

/// What happens to sums before they leave the registers: bias and residual are added, then they are clamped.
struct Finish {
  Finish with(const float* new_bias, const float* new_residual) const {
    return {new_bias, new_residual, residual_stride, clamps, low, high};
  }

  const float* bias = nullptr;  // per column
  const float* residual = nullptr;
  Index residual_stride = 0;
  bool clamps = false;
  float low = 0;
  float high = 0;
};

/// One row times a weight is bound by memory. Intel's cores get more of the bandwidth from several streams,
/// so a panel's steps are taken in turns from consecutive parts of it. AMD's get a fifth more from a single
/// one.
class Streams {
 public:
  Streams(Index steps, Index step_bytes)
      : length(detail::ceil_div(
            steps, std::clamp<Index>(steps * step_bytes / 2048, 1, detail::cpu_features().is_intel ? 8 : 1))),
        lead_(detail::ceil_div(length == steps ? 4096 : 512, step_bytes)),
        near_(lead_ * step_bytes),
        far_((lead_ + steps - length) * step_bytes) {}

  /// How many bytes ahead to fetch in this turn. Near its end, a stream fetches its start in the next panel.
  Index ahead(Index turn) const { return turn + lead_ < length ? near_ : far_; }

  Index length;  // of each, in steps

 private:
  Index lead_;
  Index near_;
  Index far_;
};

/// What a tile must know of a panel of quantised weights.
struct LevelFormat {
  Index group;  // so many along the depth share a scale
  // These are for a BlockKernel.
  Index groups;
  bool has_offsets;
  float zero_point;  // of all groups, if they have no offsets
};

/// A few rows of A times one packed panel of B. Each row is read in `segments` runs of `depth` values, which
/// is how a convolution reads its window in place.
struct Tile {
  std::array<const float*, max_tile_rows> a;
  Index repeats;    // so many tiles lie one below the other
  Index a_advance;  // from each of them to the next
  const Index* segment_offsets;
  Index segments;
  Index depth;
  Index step;      // between the values of a run
  const float* b;  // a row of whole vectors for each step of each run
  Index b_stride;
  float* c;
  Index c_stride;
  Index columns;
  bool accumulates;  // adds to what C holds
  bool prefetches_output;
  Finish finish;
  const float* prefetch;  // moves on by `prefetch_step` floats with each step of depth
  Index prefetch_step;
  LevelFormat levels;
};

/// A GEMM microkernel, as data. Its A and B are 32-bit words, which are floats or hold several integers.
struct TileKernel {
  /// Indexed by rows - 1 and vectors - 1.
  using Tiles = std::array<std::array<void (*)(const Tile&), max_tile_vectors>, max_tile_rows>;

  /// The fewest panels that hold these columns, made as alike as they can be.
  Index panel_width(Index columns) const {
    const Index vectors = detail::ceil_div(columns, lanes);
    return detail::ceil_div(vectors, detail::ceil_div(vectors, tile_vectors)) * lanes;
  }

  /// For when the last panel must be as wide as the others.
  Index even_panel_width(Index columns) const {
    const Index width = panel_width(columns);
    const Index narrower = std::max(width - lanes, std::min(width, 2 * lanes));
    return detail::round_up(columns, narrower) * 21 < detail::round_up(columns, width) * 20 ? narrower
                                                                                            : width;
  }

  Index lanes;
  Index tile_vectors;
  std::array<Index, max_tile_vectors> tile_rows;  // the most, by vectors - 1
  Index steps_per_prefetch = 1;
  Tiles tiles{};
  Tiles dense_tiles{};                  // for when A's runs and B's rows have no gaps
  Tiles::value_type streaming_tiles{};  // of one row, for a B that comes from memory; may be null
};

/// Turns part of a panel into floats; see PanelFormat.
using PanelUnpacker = void (*)(const void* panel, Index depth, Index group, float* into);

/// The rows of a matrix, in runs as in a tile, times one vector.
struct Dots {
  static constexpr std::array<Index, 1> one_segment{0};

  const float* matrix;
  Index stride;
  const float* vector;
  Index depth;
  std::span<const Index> segments = one_segment;
  Index out_stride = 1;
};

/// A softmax whose row arrives in parts.
struct RunningSoftmax {
  float peak = -std::numeric_limits<float>::infinity();
  float total = 0;  // of the weights so far, relative to the peak's
};

/// Some queries' products with a run of the keys. Each row has room for whole vectors.
struct Scores {
  Index seen_by(Index row) const { return std::clamp<Index>(seen + (is_causal ? row : 0), 0, keys); }

  float* values;
  Index pitch;
  Index rows;
  Index keys;
  Index seen = 0;  // by the first query
  bool is_causal = false;
  float scale = 1;
  /// A mask, of either kind, with a row for each query.
  const float* addends = nullptr;
  const std::uint8_t* keeps = nullptr;
  Index mask_stride = 0;
};

/// Advances the states by one step, from both projections of the gates.
using RecurrentCell = void (*)(const float* from_input, const float* from_hidden, Index size, float* h,
                               float* c);

/// One step of one sequence, on the way back.
struct CellGradient {
  const float* from_input;
  const float* from_hidden;
  const float* before;  // the step's c, or a GRU's h
  const float* dy;
  Index size;
  float* dh;  // becomes the part that does not pass through the weight
  float* dc;
  float* d_input;
  float* d_hidden;  // an LSTM's is `d_input`
};

struct RowMoments {
  float mean;
  float variance;
};

enum class Combine : std::uint8_t { sum, max, min };

/// One output row of a pooling or of a convolution in small groups, channels last.
struct WindowRow {
  /// In place of the image. As the low bits of the float 2^23, a level needs no conversion.
  struct Levels {
    const std::uint8_t* image = nullptr;
    std::uint32_t flip = 0;  // those of 2^23, and 128 for signed levels
    float zero_point = 0;    // plus 2^23
  };

  const float* image = nullptr;
  const detail::WindowAxis* y;
  const detail::WindowAxis* x;
  Index row;
  Index channels;
  Index image_pitch;  // between its pixels
  Index pitch = 0;    // between the output's pixels
  const float* weights = nullptr;
  Index tap_pitch = 0;
  bool counts_padding = false;
  float* output = nullptr;
  Finish finish{};
  Index group = 1;  // channels
  Levels levels{};
};
using WindowFunction = void (*)(const WindowRow&);

/// Some rows of the output of a pooling or a depthwise convolution, for one channel.
struct PlaneRows {
  const float* image = nullptr;
  Index image_pitch = 0;  // between its rows
  const detail::WindowAxis* y;
  const detail::WindowAxis* x;
  Index first_row;
  Index rows;
  float* lines;  // with padding
  Index line_pitch;
  const float* weights;  // for an average, how many taps count at each position of a row
  bool counts_padding = false;
  float* output;
};
using PlaneFunction = void (*)(const PlaneRows&);
/// How many positions beyond a row's end such a function may read the windows of.
inline constexpr Index plane_overreach = 64;

/// For each of some points, a weighted sum of slices of x. The offsets and weights are [terms, points].
struct Blend {
  const float* x;
  const Index* offsets;
  const float* weights;
  Index weights_stride;
  Index terms;
  Index points;
  Index width;  // of a slice
  float* y;
};

using Rotation = void (*)(const float* x, const float* cosines, const float* sines, float* y, Index count);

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

/// From a square of rows, or of pixels' channels, to a square of aligned rows.
using RowTransform = void (*)(const float* in, Index in_stride, Index width, float* out, Index out_stride);
using PixelTransform = void (*)(const float* const* pixels, Index channels, float* out, Index out_stride,
                                Index prefetch_distance);

/// The transforms of Winograd's F(m x m, 3 x 3), which works on n x n points with n = m + 2.
struct WinogradTransforms {
  RowTransform weights;  // from 3 x 3
  PixelTransform input;
  /// From n * n rows to `height` x `width` pixels, of an image whose lines have `line` pixels.
  void (*output)(const float* in, Index in_stride, Index channels, Index height, Index width, Index line,
                 const Finish& finish, float* out, Index pixel_stride);
};

struct Microkernels {
  const char* target;
  Index lanes;
  TileKernel gemm;
  /// Copies [depth][columns] of a strided matrix to rows of `width`, filled up with zeros.
  void (*pack)(const float* b, Index depth_stride, Index column_stride, Index depth, Index columns,
               Index width, float* panel);
  /// Makes the `rows` of a matrix, each `columns` consecutive values, the columns of another.
  void (*transpose)(const float* from, Index from_stride, Index rows, Index columns, float* to,
                    Index to_stride);
  detail::TileCopier copy_tile;
  /// For a dtype that `has_vector_form`.
  void (*widen)(const void* from, DType dtype, float* to, Index count);
  void (*narrow)(const float* from, void* to, DType dtype, Index count);
  void (*dot_rows)(const Dots& dots, Index rows, float* out);
  /// The sum of the matrix's `depth` rows, each times its element of the vector.
  void (*weigh_rows)(const Dots& dots, Index columns, float* out);
  /// In place, on a matrix without gaps.
  void (*finish_rows)(float* sums, Index rows, Index columns, const Finish& finish);

  WinogradTransforms winograd2;
  WinogradTransforms winograd4;
  PixelTransform winograd4_output_gradient;
  RowTransform winograd4_weight_gradient;
  /// Of the first `count` values of each row; NaN if there is one.
  float (*largest_magnitude)(std::span<const float* const> rows, Index count);

  void (*chain)(std::span<const ChainInstruction> program, void* const* operands, Index rows, Index columns);

  /// Turns scores into weights, and gives the factor by which each row's earlier weights shrink. Without a
  /// mask the scale must be positive, and the peaks are those of the unscaled scores.
  void (*weigh_scores)(const Scores& scores, RunningSoftmax* running, float* shrinkages);
  /// Normalises the weights, and turns their gradients into those of the unscaled scores.
  void (*score_gradient)(float* weights, float normalizer, float* slopes, float scale, Index count);
  /// `addends` may be null.
  void (*scale_row)(const float* in, float factor, const float* addends, float* out, Index count);
  Rotation rotate_halves;
  Rotation rotate_neighbours;
  RecurrentCell lstm_cell;
  RecurrentCell gru_cell;
  void (*lstm_cell_gradient)(const CellGradient& step);
  void (*gru_cell_gradient)(const CellGradient& step);

  WindowFunction depthwise;
  WindowFunction grouped;  // for windows that are 3 wide and take steps of 1 or 2
  WindowFunction max_pool;
  WindowFunction avg_pool;
  PlaneFunction max_pool_plane;
  PlaneFunction avg_pool_plane;
  PlaneFunction convolve_plane;
  WindowGradientFunction depthwise_weight_gradient;
  WindowGradientFunction max_pool_gradient;
  WindowGradientFunction tiled_max_pool_gradient;
  WindowGradientFunction avg_pool_gradient;

  void (*softmax)(const float* in, float* out, Index count);
  void (*log_softmax)(const float* in, float* out, Index rows, Index count);
  void (*softmax_columns)(const float* in, float* out, Index count, Index stride, Index columns,
                          bool is_logarithm);
  void (*layer_norm)(const float* in, const float* gamma, const float* beta, float* out, Index count,
                     float epsilon);
  RowMoments (*moments)(const float* in, Index count);
  double (*sum_of_squares)(const float* in, Index count);
  void (*rms_norm)(const float* in, float* out, Index count, float epsilon);
  /// Writes dx for one row, and adds to the gradients of gamma and beta.
  void (*layer_norm_gradient)(const float* x, const float* gamma, const float* dy, Index count, float epsilon,
                              float* dx, float* d_gamma, float* d_beta);
  /// Per column, the sum of a and then the sum of a * (x - centre). Without `a`, it is x - centre too.
  void (*centred_sums)(const float* a, const float* x, const float* centre, Index rows, Index columns,
                       float* sums);
  void (*blend)(const Blend& blend);
  /// Combines the `rows` of a matrix, into one value per column, divided by `divisor`.
  void (*reduce)(Combine combine, const float* in, Index rows, Index stride, Index columns, float divisor,
                 float* out);
  /// The same into one value per row.
  void (*reduce_rows)(Combine combine, const float* in, Index rows, Index stride, Index columns,
                      float divisor, float* out);
};

Index second_level_cache_floats();

/// Those of the best instruction set that this CPU has.
const Microkernels& microkernels();

}  // namespace engine::simd
