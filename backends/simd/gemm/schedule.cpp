#include "simd/gemm/schedule.hpp"

namespace engine::simd {

using namespace detail;

Schedule::Schedule(const Gemm& gemm, Index rows, Index batches, int threads, const Traits& traits)
    : rows_(rows), panels_(gemm.panels()), batches_(batches) {
  const GemmShape& shape = gemm.shape();
  // With few rows the time goes into loading B, not into arithmetic.
  const double work = static_cast<double>(batches * std::max<Index>(rows_, 4) * shape.columns) *
                      static_cast<double>(shape.depth() * shape.step_cost);
  constexpr double work_per_thread = 1 << 18;
  threads_ = static_cast<int>(std::clamp<double>(work / work_per_thread, 1, threads));

  // Threads take consecutive tasks, so they divide the outer loop: that should be over the larger operand.
  const Index row_floats =
      traits.stages_rows ? shape.a.stride
      : shape.a_step != 1
          ? shape.depth()
          : std::min(shape.depth(), std::max(std::abs(shape.a.stride), shape.depth() / 8 + 1));
  panels_outermost_ = !traits.stages_rows && shape.depth() * shape.columns > rows_ * row_floats;

  // The epilogue takes a task's part of C at once, which should be wide but stay in the cache. With rows
  // outermost, so should the block of A.
  const Index span_columns = std::min<Index>(panels_outermost_ ? 96 : 384, shape.columns);
  span_panels_ = std::max<Index>(1, (span_columns + gemm.lanes() - 1) / gemm.panel_width());
  if (span_columns == shape.columns) span_panels_ = panels_;
  const Index fitting = second_level_cache_floats() / 3 / (row_floats + span_columns);
  constexpr Index shortest_block = 48;
  const bool takes_long_blocks =
      panels_outermost_ || (traits.stages_panels && !traits.stages_rows && rows_ <= longest_block);
  Index blocks = ceil_div(
      rows_, takes_long_blocks ? longest_block : std::clamp(fitting, shortest_block, traits.most_rows));
  // More blocks would convert B more often. A very deep product gets its tasks from the depth instead, in
  // parts of A that fit the cache, if their sums take less room than they do.
  const Index cached_depth = second_level_cache_floats() / std::max<Index>(rows_, 1);
  if (traits.may_split_depth && traits.stages_panels && panels_outermost_ && shape.columns <= cached_depth &&
      row_floats >= 4 * cached_depth)
    splits_ = std::min(gemm.max_splits(), row_floats / cached_depth);
  if (threads_ > 1) {
    // Smaller tasks, until they are so many that threads end together, or at least divide evenly.
    const auto tasks = [&] { return splits_ * batches * blocks * ceil_div(panels_, span_panels_); };
    while (tasks() < Index{8} * threads_ && span_panels_ > 1) span_panels_ /= 2;
    while (tasks() < Index{8} * threads_ && tasks() % threads_ != 0 &&
           (blocks + 1) * common_tile_rows <= rows_)
      ++blocks;
  }
  // Whole tiles, unless they would leave the last block far shorter than the others.
  const Index even = ceil_div(rows_, blocks);
  const Index tiled = round_up(even, common_tile_rows);
  block_rows_ = std::min(tiled * 6 <= even * 7 ? tiled : even, rows_);
  blocks_ = ceil_div(rows_, block_rows_);
  spans_ = ceil_div(panels_, span_panels_);
  // A deep and narrow product has too few parts of C to go round.
  if (const Index tasks = splits_ * batches * blocks_ * spans_; traits.may_split_depth && tasks < threads_)
    splits_ = std::min<Index>(gemm.max_splits(), splits_ * ceil_div(Index{4} * threads_, tasks));
}

}  // namespace engine::simd
