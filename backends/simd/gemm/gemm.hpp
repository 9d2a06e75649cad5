// C = A * B, where A is read in place and B is cut into panels of one tile's width and packed.
#pragma once

#include <functional>
#include <vector>

#include "simd/bounded_rows.hpp"

namespace engine::simd {

/// Where the rows of A start. A convolution's rows are the pixels of lines of images.
struct RowMap {
  Index stride = 0;
  Index per_line = INT64_MAX;
  Index line_stride = 0;
  Index lines_per_image = 1;
  Index image_stride = 0;
};

/// How a packed panel of B is stored, if not as floats.
struct PanelFormat {
  bool is_float32() const { return unit_depth == 1 && unit_bytes == sizeof(float); }

  /// Each column takes `unit_bytes` for so many steps of the depth.
  Index unit_depth = 1;
  Index unit_bytes = sizeof(float);
  LevelFormat levels{};
  /// By vectors - 1, for tiles that need floats. Other tiles read the panel as it is, all at once.
  std::array<PanelUnpacker, max_tile_vectors> unpack{};
};

/// Writes `count` steps of the depth of some columns of B as rows of `width`, filled up with zeros.
using PanelDecoder = std::function<void(Index first_step, Index count, Index first_column, Index columns,
                                        Index width, float* into)>;

struct GemmShape {
  Index rows = 0;
  Index columns = 0;
  /// Each row of A is `segment_depth` values, `a_step` apart, at each of these offsets.
  std::vector<Index> segments{0};
  Index segment_depth = 0;
  RowMap a{};
  Index a_step = 1;
  Index b_depth_stride = 0;
  Index b_column_stride = 0;
  Index c_stride = 0;
  Index panel_width = 0;  // 0 for the best
  const TileKernel* tiles = &microkernels().gemm;
  PanelFormat format{};
  /// For each segment, the first and the end of the rows in which it is not all padding. Neither rises
  /// from one segment to the next. Empty if that is unknown.
  std::vector<std::pair<Index, Index>> segment_rows{};
  Index step_cost = 1;  // the time of a step of the depth, against a float's
  BoundedRows bounded_rows{};
  BoundedRows bounded_depth{};  // for one segment of floats, with B packed on the way
  PanelDecoder decoder{};       // for a B that is packed on the way, but is not a matrix of floats

  Index depth() const { return std::ssize(segments) * segment_depth; }
};

struct GemmOperands {
  const float* a = nullptr;
  const float* b = nullptr;
  /// Memory for packing or unpacking B on the way, of `scratch_floats`; null if the tiles can read it.
  float* scratch = nullptr;
  float* c = nullptr;
  Finish finish{};
  /// Split-K: the depth is cut into `splits`, and only this one is summed.
  Index split = 0;
  Index splits = 1;
  bool accumulates = false;           // adds to what C holds
  const TileKernel* tiles = nullptr;  // in place of the shape's, which they must be like
  bool is_b_cold = false;             // it is probably in no cache
  Index depth = INT64_MAX;            // where a bounded depth ends
};

class Gemm {
 public:
  explicit Gemm(GemmShape shape);

  const GemmShape& shape() const { return shape_; }
  Index panel_width() const { return panel_width_; }
  Index lanes() const { return shape_.tiles->lanes; }
  bool unpacks() const { return shape_.format.unpack[0] != nullptr; }
  Index panels() const { return panels_; }
  /// The columns of a panel, and how many it has when packed.
  Index columns_of(Index panel) const {
    return std::min(panel_width_, shape_.columns - panel * panel_width_);
  }
  Index packed_width(Index panel) const { return vectors_of(panel) * lanes(); }
  /// In bytes.
  Index panel_offset(Index panel) const { return panel * panel_width_ * column_bytes_; }
  Index panel_bytes(Index panel) const { return packed_width(panel) * column_bytes_; }
  Index max_splits() const { return std::ssize(k_blocks_); }
  Index packed_floats() const { return packed_floats_; }
  Index scratch_floats() const { return scratch_floats_; }

  void pack_panel(const float* b, Index panel, float* packed) const;
  /// Computes the rows [begin, end) of one panel of C.
  void multiply(const GemmOperands& operands, Index begin, Index end, Index panel) const {
    multiply_into(operands.c + begin * shape_.c_stride + panel * panel_width_, operands, begin, end, panel);
  }
  /// The same into a block of its own, in place of `operands.c`.
  void multiply_into(float* c, const GemmOperands& operands, Index begin, Index end, Index panel) const;
  /// Whether C is one row of tiles, each of which takes the whole depth at once.
  bool is_one_strip() const;
  /// Computes all of such a C, with none of the planning that a larger one repays.
  void multiply_strip(const float* a, const float* packed, float* c, const Finish& finish) const;

 private:
  /// A range of the depth, K, whose part of a panel stays in the cache while the rows pass over it.
  struct KBlock {
    std::size_t first_offset;
    Index segments;
    Index segment_depth;
    Index start;
    Index first_row = 0;  // outside these rows, its part of A is all padding
    Index end_row = INT64_MAX;
  };

  /// Where the K block after this one lies, if there is one.
  struct Lookahead {
    const float* first = nullptr;
    Index stride = 0;  // from one step of its depth to the next, or 0 if it has no gaps
  };

  Lookahead lookahead(const GemmOperands& operands, Index panel, const KBlock& k_block) const;
  /// Runs the tiles for these rows over the K block that `tile` describes.
  void pass_rows(Tile& tile, const GemmOperands& operands, Index begin, Index end, Index vectors,
                 Lookahead next) const;
  Index vectors_of(Index panel) const { return panel + 1 < panels_ ? panel_vectors_ : last_vectors_; }

  Index bytes_for(Index depth) const {
    const PanelFormat& format = shape_.format;
    return (format.unit_depth == 1 ? depth : depth / format.unit_depth) * format.unit_bytes;
  }
  /// The part of a packed B from this step of a panel's depth on.
  const float* packed_at(const float* b, Index panel, Index step) const;
  void pack_steps(const float* b, Index panel, Index first, Index count, float* into) const;

  const Microkernels* kernels_;
  GemmShape shape_;
  Index panel_width_;
  Index panels_;
  Index panel_vectors_;
  Index last_vectors_;
  Index column_bytes_;
  Index packed_floats_;
  Index scratch_floats_ = 0;
  bool has_large_output_;
  std::vector<KBlock> k_blocks_;
  std::vector<Index> offsets_;
};

}  // namespace engine::simd
