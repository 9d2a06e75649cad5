#include "simd/gemm/gemm.hpp"

#include "core/integers.hpp"
#include "simd/gemm/epilogue.hpp"

namespace engine::simd {

using namespace detail;

namespace {

// At most 128 KB, so that this K block and the next fit any second-level cache.
constexpr Index float_depth = 512;
// With few rows, a K block that is unpacked on the way must stay within the first-level cache.
constexpr Index unpacked_depth = 128;

/// Lines that follow each other without a gap are one line.
RowMap joined(RowMap map) {
  const bool lines_adjoin = map.per_line != INT64_MAX && map.line_stride == map.per_line * map.stride;
  if (lines_adjoin && map.image_stride == map.lines_per_image * map.line_stride) map.per_line = INT64_MAX;
  return map;
}

class RowCursor {
 public:
  RowCursor(const RowMap& map, const float* first, Index row) : map_(map), first_(first) {
    if (row >= map.per_line) line_ = row / map.per_line;
    start_line(row - line_ * map.per_line);
  }

  /// Gives the next tile its rows, and repeats it up to `most` times if the line allows.
  void fill(Tile& tile, Index rows, Index most) {
    for (Index i = 0; i < rows; ++i, --left_, next_ += map_.stride) {
      if (left_ == 0) {
        ++line_;
        start_line(0);
      }
      tile.a[i] = next_;
    }
    tile.a_advance = rows * map_.stride;
    const bool is_within_line = map_.per_line - left_ >= rows;
    const Index further = !is_within_line || left_ < rows ? 0
                          : left_ >= (most - 1) * rows    ? most - 1
                                                          : left_ / rows;
    tile.repeats = 1 + further;
    left_ -= further * rows;
    next_ += further * tile.a_advance;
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
      panel_width_(shape_.panel_width > 0 ? shape_.panel_width : shape_.tiles->panel_width(shape_.columns)),
      panels_(ceil_div(shape_.columns, panel_width_)),
      panel_vectors_(panel_width_ / lanes()),
      last_vectors_(ceil_div(columns_of(panels_ - 1), lanes())),
      column_bytes_(bytes_for(shape_.depth())),
      packed_floats_(ceil_div(column_bytes_ * round_up(shape_.columns, lanes()), Index{sizeof(float)})),
      has_large_output_(shape_.rows * shape_.c_stride > second_level_cache_floats() / 4) {
  shape_.a = joined(shape_.a);
  const Index k_block_depth = shape_.format.is_float32() ? float_depth
                              : unpacks()                ? unpacked_depth * (shape_.rows > 32 ? 4 : 1)
                                                         : shape_.depth();
  const Index segments = std::ssize(shape_.segments);
  const Index depth = shape_.segment_depth;
  // Short segments share a K block; long ones are cut into equal parts.
  const Index together = std::max<Index>(1, k_block_depth / depth);
  const Index part = round_up(ceil_div(depth, ceil_div(depth, k_block_depth)), shape_.format.unit_depth);
  for (Index first = 0; first < segments; first += together) {
    for (Index k = 0; k < depth; k += part) {
      KBlock k_block{offsets_.size(), std::min(together, segments - first), std::min(part, depth - k),
                     first * depth + k};
      for (Index i = 0; i < k_block.segments; ++i)
        offsets_.push_back(shape_.segments[first + i] + k * shape_.a_step);
      if (!shape_.segment_rows.empty()) {
        k_block.first_row = shape_.segment_rows[first + k_block.segments - 1].first;
        k_block.end_row = shape_.segment_rows[first].second;
      }
      k_blocks_.push_back(k_block);
      scratch_floats_ = std::max(
          scratch_floats_, round_up(k_block.segments * k_block.segment_depth * panel_width_, line_floats));
    }
  }
}

const float* Gemm::packed_at(const float* b, Index panel, Index step) const {
  return reinterpret_cast<const float*>(reinterpret_cast<const std::byte*>(b) + panel_offset(panel) +
                                        bytes_for(step) * packed_width(panel));
}

void Gemm::pack_steps(const float* b, Index panel, Index first, Index count, float* into) const {
  if (shape_.decoder)
    return shape_.decoder(first, count, panel * panel_width_, columns_of(panel), packed_width(panel), into);
  kernels_->pack(b + first * shape_.b_depth_stride + panel * panel_width_ * shape_.b_column_stride,
                 shape_.b_depth_stride, shape_.b_column_stride, count, columns_of(panel), packed_width(panel),
                 into);
}

void Gemm::pack_panel(const float* b, Index panel, float* packed) const {
  for (const KBlock& k_block : k_blocks_)
    pack_steps(b, panel, k_block.start, k_block.segments * k_block.segment_depth,
               packed + panel * panel_width_ * shape_.depth() + k_block.start * packed_width(panel));
}

/// B usually comes from far away, so the tiles fetch what follows a K block while they use it.
Gemm::Lookahead Gemm::lookahead(const GemmOperands& operands, Index panel, const KBlock& k_block) const {
  const bool is_last_k_block = &k_block == &k_blocks_.back();
  if (is_last_k_block && panel + 1 == panels_) return {};
  const Index depth = k_block.segments * k_block.segment_depth;
  const Index width = packed_width(panel);
  if (operands.scratch == nullptr || unpacks()) return {packed_at(operands.b, panel, k_block.start + depth)};
  if (shape_.b_column_stride == shape_.depth() && panel + 1 < panels_)
    return {operands.b + (panel + 1) * panel_width_ * shape_.depth() + k_block.start * width};
  if (shape_.b_column_stride != 1) return {};
  return {operands.b + panel * panel_width_ +
              (is_last_k_block ? panel_width_ : (k_block.start + depth) * shape_.b_depth_stride),
          shape_.b_depth_stride};
}

bool Gemm::is_one_strip() const {
  return shape_.format.is_float32() && k_blocks_.size() == 1 && shape_.a_step == 1 &&
         shape_.a.per_line >= shape_.rows && shape_.rows <= shape_.tiles->tile_rows[panel_vectors_ - 1];
}

void Gemm::multiply_strip(const float* a, const float* packed, float* c, const Finish& finish) const {
  Tile tile;
  for (Index row = 0; row < shape_.rows; ++row, a += shape_.a.stride) tile.a[row] = a;
  tile.repeats = 1;
  tile.a_advance = tile.prefetch_step = 0;
  tile.segment_offsets = offsets_.data();
  tile.segments = k_blocks_[0].segments;
  tile.depth = shape_.segment_depth;
  tile.step = 1;
  tile.c_stride = shape_.c_stride;
  tile.accumulates = tile.prefetches_output = false;
  for (Index panel = 0, column = 0; panel < panels_; ++panel, column += panel_width_) {
    tile.b = tile.prefetch = packed + column * tile.segments * tile.depth;
    tile.b_stride = packed_width(panel);
    tile.c = c + column;
    tile.columns = columns_of(panel);
    tile.finish = advanced(finish, 0, column);
    shape_.tiles->dense_tiles[shape_.rows - 1][vectors_of(panel) - 1](tile);
  }
}

void Gemm::multiply_into(float* c, const GemmOperands& operands, Index begin, Index end, Index panel) const {
  const Index column = panel * panel_width_;
  const Index width = packed_width(panel);
  Tile tile;
  tile.c_stride = shape_.c_stride;
  tile.columns = columns_of(panel);
  tile.step = shape_.a_step;
  tile.prefetches_output = has_large_output_;
  tile.levels = shape_.format.levels;
  std::span<const KBlock> k_blocks = k_blocks_;
  if (operands.splits > 1) {
    const auto bound = [&](Index split) {
      return k_blocks_.begin() + max_splits() * split / operands.splits;
    };
    k_blocks = {bound(operands.split), bound(operands.split + 1)};
  }
  while (k_blocks.size() > 1 && k_blocks.back().start >= operands.depth)
    k_blocks = k_blocks.first(k_blocks.size() - 1);
  for (const KBlock& k_block : k_blocks) {
    tile.segment_offsets = &offsets_[k_block.first_offset];
    tile.segments = k_block.segments;
    tile.depth = std::min(k_block.segment_depth, operands.depth - k_block.start);
    tile.accumulates = operands.accumulates || &k_block != k_blocks.data();
    tile.b_stride = width;
    if (operands.scratch == nullptr) {
      tile.b = packed_at(operands.b, panel, k_block.start);
    } else if (unpacks()) {
      shape_.format.unpack[vectors_of(panel) - 1](packed_at(operands.b, panel, k_block.start),
                                                  tile.segments * tile.depth, tile.levels.group,
                                                  operands.scratch);
      tile.b = operands.scratch;
    } else if (end - begin <= 2 * max_tile_rows && shape_.b_column_stride == 1 && tile.columns == width) {
      // So few rows would not repay the packing.
      tile.b = operands.b + k_block.start * shape_.b_depth_stride + column;
      tile.b_stride = shape_.b_depth_stride;
    } else {
      pack_steps(operands.b, panel, k_block.start, tile.segments * tile.depth, operands.scratch);
      tile.b = operands.scratch;
    }
    const bool is_last = &k_block == &k_blocks.back();
    const auto pass = [&](Index from, Index to, Lookahead next) {
      tile.c = c + (from - begin) * shape_.c_stride;
      tile.finish = is_last ? advanced(operands.finish, from, column) : Finish();
      pass_rows(tile, operands, from, to, vectors_of(panel), next);
    };
    const Index first = std::clamp(k_block.first_row, begin, end);
    const Index last = std::clamp(k_block.end_row, first, end);
    pass(first, last, lookahead(operands, panel, k_block));
    // Rows of zeros only start or finish their sums.
    if (last - first == end - begin || (tile.accumulates && !is_last)) continue;
    tile.depth = 0;
    pass(begin, first, {});
    pass(last, end, {});
  }
}

void Gemm::pass_rows(Tile& tile, const GemmOperands& operands, Index begin, Index end, Index vectors,
                     Lookahead next) const {
  const TileKernel& kernel = operands.tiles != nullptr ? *operands.tiles : *shape_.tiles;
  const Index width = vectors * kernel.lanes;
  const Index interval = kernel.steps_per_prefetch;
  // Rows are dealt out evenly, since a tile of few would wait on memory.
  const auto count = static_cast<std::uint32_t>(end - begin);
  const auto most_rows = static_cast<std::uint32_t>(kernel.tile_rows[vectors - 1]);
  const std::uint32_t tiles = (count + most_rows - 1) / most_rows;
  if (tiles == 0) return;
  const Index taller_tiles = count % tiles;
  const Index strided_tiles = next.stride == 0 ? 0 : interval * ceil_div(width, line_floats);
  // All tiles share in fetching a consecutive K block, so that none has to wait.
  const PanelFormat& format = shape_.format;
  const auto step_floats = static_cast<std::uint32_t>(
      format.is_float32() ? width : ceil_div(width * format.unit_bytes, 4 * format.unit_depth));
  const Index split = std::min<Index>((step_floats + tiles - 1) / tiles, line_floats / interval);

  const TileKernel::Tiles& functions =
      tile.step == 1 && tile.b_stride == width ? kernel.dense_tiles : kernel.tiles;
  const auto streaming = operands.is_b_cold && count == 1 ? kernel.streaming_tiles[vectors - 1] : nullptr;
  RowCursor cursor(shape_.a, operands.a, begin);
  for (Index done = 0; done < tiles; done += tile.repeats) {
    const Index rows = count / tiles + (done < taller_tiles ? 1 : 0);
    const bool a_is_transposed = shape_.a_step >= line_floats && tile.segments == 1;
    cursor.fill(
        tile, rows,
        a_is_transposed || done < strided_tiles ? 1 : (done < taller_tiles ? taller_tiles : tiles) - done);
    const auto prefetch = [&](const float* first, Index step) {
      tile.prefetch = first;
      tile.prefetch_step = step;
    };
    if (a_is_transposed) {
      // Each step is on another line, in a pattern that no CPU foresees.
      prefetch(tile.a[0] + *tile.segment_offsets + done % interval * shape_.a_step + line_floats,
               shape_.a_step);
    } else if (done < strided_tiles) {
      prefetch(next.first + done % interval * next.stride + done / interval * line_floats, next.stride);
    } else if (next.first != nullptr && next.stride == 0) {
      prefetch(next.first + done * split * tile.segments * tile.depth, split);
    } else {
      prefetch(tile.b, 0);
    }
    (streaming != nullptr ? streaming : functions[rows - 1][vectors - 1])(tile);
    tile.c += tile.repeats * rows * tile.c_stride;
    if (tile.finish.residual != nullptr)
      tile.finish.residual += tile.repeats * rows * tile.finish.residual_stride;
  }
}

}  // namespace engine::simd
