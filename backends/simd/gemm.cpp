#include "simd/gemm.hpp"

#include "core/integers.hpp"
#include "simd/epilogue.hpp"

namespace engine::simd {

using namespace detail;

namespace {

// 128 KB at the widest panel, so that this slab and the next fit any second-level cache.
constexpr Index slab_depth = 512;

class RowCursor {
 public:
  RowCursor(const RowMap& map, const float* first, Index row) : map_(map), first_(first) {
    if (row >= map.per_line) line_ = row / map.per_line;
    start_line(row - line_ * map.per_line);
  }

  void fill(Tile& tile, Index rows) {
    for (Index i = 0; i < rows; ++i, --left_, next_ += map_.stride) {
      if (left_ == 0) {
        ++line_;
        start_line(0);
      }
      tile.a[i] = next_;
    }
  }

 private:
  void start_line(Index x) {
    const Index image = line_ < map_.lines_per_image ? 0 : line_ / map_.lines_per_image;
    next_ = first_ + image * map_.image_stride + (line_ - image * map_.lines_per_image) * map_.line_stride +
            x * map_.stride;
    left_ = map_.per_line - x;
  }

  RowMap map_;
  const float* first_;
  const float* next_ = nullptr;
  Index line_ = 0;
  Index left_ = 0;  // in the line
};

}  // namespace

Gemm::Gemm(GemmShape shape)
    : kernels_(&microkernels()),
      shape_(std::move(shape)),
      panel_width_(shape_.panel_width > 0 ? shape_.panel_width : kernels_->panel_width(shape_.columns)),
      panels_(ceil_div(shape_.columns, panel_width_)),
      panel_vectors_(panel_width_ / kernels_->lanes),
      last_vectors_(ceil_div(columns_of(panels_ - 1), kernels_->lanes)),
      packed_floats_(shape_.depth() * round_up(shape_.columns, kernels_->lanes)),
      has_large_output_(shape_.rows * shape_.c_stride > second_level_cache_floats() / 4) {
  const Index segments = std::ssize(shape_.segments);
  const Index depth = shape_.segment_depth;
  // Short segments share a slab; long ones are cut into equal parts.
  const Index together = std::max<Index>(1, slab_depth / depth);
  const Index part = ceil_div(depth, ceil_div(depth, slab_depth));
  for (Index first = 0; first < segments; first += together) {
    for (Index k = 0; k < depth; k += part) {
      const Slab slab{offsets_.size(), std::min(together, segments - first), std::min(part, depth - k),
                      first * depth + k};
      for (Index i = 0; i < slab.segments; ++i)
        offsets_.push_back(shape_.segments[first + i] + k * shape_.a_step);
      slabs_.push_back(slab);
      scratch_floats_ =
          std::max(scratch_floats_, round_up(slab.segments * slab.segment_depth * panel_width_, line_floats));
    }
  }
}

Index Gemm::packed_offset(Index panel, const Slab& slab) const {
  return panel * panel_width_ * shape_.depth() + slab.start * vectors_of(panel) * kernels_->lanes;
}

void Gemm::pack_slab(const float* b, Index panel, const Slab& slab, float* into) const {
  kernels_->pack(b + slab.start * shape_.b_depth_stride + panel * panel_width_ * shape_.b_column_stride,
                 shape_.b_depth_stride, shape_.b_column_stride, slab.segments * slab.segment_depth,
                 columns_of(panel), vectors_of(panel) * kernels_->lanes, into);
}

void Gemm::pack_panel(const float* b, Index panel, float* packed) const {
  for (const Slab& slab : slabs_) pack_slab(b, panel, slab, packed + packed_offset(panel, slab));
}

/// B usually comes from far away, so the tiles fetch what follows a slab while they use it.
Gemm::Lookahead Gemm::lookahead(const GemmOperands& operands, Index panel, const Slab& slab) const {
  const Index depth = slab.segments * slab.segment_depth;
  const Index width = packed_width(panel);
  const Lookahead consecutive{operands.b, line_floats, depth * line_floats, ceil_div(width, line_floats)};
  const auto from = [&](Index offset, Lookahead pattern) {
    pattern.first += offset;
    return pattern;
  };
  const bool is_last_slab = &slab == &slabs_.back();
  if (operands.scratch == nullptr)
    return is_last_slab && panel + 1 == panels_
               ? Lookahead()
               : from(packed_offset(panel, slab) + depth * width, consecutive);
  if (shape_.b_column_stride == shape_.depth())
    return panel + 1 == panels_
               ? Lookahead()
               : from((panel + 1) * panel_width_ * shape_.depth() + slab.start * width, consecutive);
  if (shape_.b_column_stride != 1 || (is_last_slab && panel + 1 == panels_)) return {};
  const Index offset =
      panel * panel_width_ + (is_last_slab ? panel_width_ : (slab.start + depth) * shape_.b_depth_stride);
  return from(offset, {operands.b, shape_.b_depth_stride, line_floats, consecutive.tiles});
}

void Gemm::multiply_into(const GemmOperands& operands, Index begin, Index end, Index panel) const {
  const Index column = panel * panel_width_;
  const Index vectors = vectors_of(panel);
  const Index width = vectors * kernels_->lanes;
  // The last tiles each give up one row, since a tile of few rows would wait on memory.
  const Index short_tiles = (max_tile_rows - (end - begin) % max_tile_rows) % max_tile_rows;
  const Index first_short_row = end - short_tiles * (max_tile_rows - 1);

  Tile tile;
  tile.c_stride = shape_.c_stride;
  tile.columns = columns_of(panel);
  tile.step = shape_.a_step;
  std::span<const Slab> slabs = slabs_;
  if (operands.shares > 1) {
    const auto bound = [&](Index share) { return slabs_.begin() + max_shares() * share / operands.shares; };
    slabs = {bound(operands.share), bound(operands.share + 1)};
  }
  for (const Slab& slab : slabs) {
    tile.segment_offsets = &offsets_[slab.first_offset];
    tile.segments = slab.segments;
    tile.depth = slab.segment_depth;
    tile.accumulates = operands.accumulates || &slab != slabs.data();
    tile.prefetches_output = has_large_output_;
    tile.b_stride = width;
    if (operands.scratch == nullptr) {
      tile.b = operands.b + packed_offset(panel, slab);
    } else if (end - begin <= 2 * max_tile_rows && shape_.b_column_stride == 1 && tile.columns == width) {
      // So few rows would not repay the packing.
      tile.b = operands.b + slab.start * shape_.b_depth_stride + column;
      tile.b_stride = shape_.b_depth_stride;
    } else {
      pack_slab(operands.b, panel, slab, operands.scratch);
      tile.b = operands.scratch;
    }

    Lookahead next = lookahead(operands, panel, slab);
    RowCursor cursor(shape_.a, operands.a, begin);
    tile.c = operands.c;
    tile.finish = &slab == &slabs.back() ? advanced(operands.finish, begin, column) : Finish();
    for (Index row = begin, rows = 0; row < end; row += rows) {
      rows = std::min(row < first_short_row ? max_tile_rows : max_tile_rows - 1, end - row);
      if (end - row <= max_tile_rows) rows = end - row;
      cursor.fill(tile, rows);
      tile.prefetch = next.tiles > 0 ? next.first : tile.b;
      tile.prefetch_step = next.tiles-- > 0 ? next.step : 0;
      next.first += next.per_tile;
      if (shape_.a_step >= line_floats && slab.segments == 1) {
        // Each step of a transposed A is on another line, in a pattern that no CPU foresees.
        tile.prefetch = tile.a[0] + *tile.segment_offsets + line_floats;
        tile.prefetch_step = shape_.a_step;
      }
      kernels_->tiles[rows - 1][vectors - 1](tile);
      tile.c += rows * tile.c_stride;
      if (tile.finish.residual != nullptr) tile.finish.residual += rows * tile.finish.residual_stride;
    }
  }
}

}  // namespace engine::simd
