#pragma once

#include "engine/core/parallel.hpp"
#include "simd/gemm/gemm.hpp"

namespace engine::simd {

/// Cuts a batch of products into tasks for threads: each is a block of rows times a span of panels.
class Schedule {
 public:
  /// Rows in a block. Those of a long one repay packing B for them alone.
  static constexpr Index long_block = 192;
  static constexpr Index longest_block = 384;

  struct Traits {
    /// Whether each block of A is converted first, which a worker then keeps for its next tasks.
    bool stages_rows = false;
    /// Whether B is converted for each block.
    bool stages_panels = false;
    Index most_rows = long_block;
    /// Whether a task may take a part of the depth, and leave a partial sum.
    bool may_split_depth = false;
  };

  struct Task {
    Index batch;
    Index first_row;
    Index rows;
    Index first_panel;
    Index end_panel;
    int worker;
    bool has_new_rows;  // others than the worker's last task had
    Index split = 0;
  };

  Schedule(const Gemm& gemm, Index batches, int threads, const Traits& traits)
      : Schedule(gemm, gemm.shape().rows, batches, threads, traits) {}
  /// For only the first rows. It allocates nothing.
  Schedule(const Gemm& gemm, Index rows, Index batches, int threads, const Traits& traits);

  int threads() const { return threads_; }
  Index block_rows() const { return block_rows_; }
  Index blocks() const { return blocks_; }
  Index splits() const { return splits_; }

  template <class Body>
  void run(const Body& body) const {
    const Index tasks = blocks_ * spans_;
    if (batches_ * tasks * splits_ == 1) return body(Task{0, 0, rows_, 0, panels_, 0, true});
    std::array<Index, max_threads> last_blocks;
    std::fill_n(last_blocks.begin(), threads_, -1);
    parallel_for(threads_, splits_ * batches_ * tasks, [&](Index task, int worker) {
      const Index split = splits_ == 1 ? 0 : task / (batches_ * tasks);
      task -= split * batches_ * tasks;
      const Index batch = task / tasks;
      const Index within = task % tasks;
      const Index block = panels_outermost_ ? within % blocks_ : within / spans_;
      const Index panel = (panels_outermost_ ? within / blocks_ : within % spans_) * span_panels_;
      const Index id = batch * blocks_ + block;
      body(Task{batch, block * block_rows_, std::min(block_rows_, rows_ - block * block_rows_), panel,
                std::min(panel + span_panels_, panels_), worker, std::exchange(last_blocks[worker], id) != id,
                split});
    });
  }

 private:
  Index rows_;
  Index panels_;
  Index batches_;
  Index block_rows_ = 0;
  Index blocks_ = 0;
  Index span_panels_ = 0;
  Index spans_ = 0;
  Index splits_ = 1;
  bool panels_outermost_ = false;
  int threads_ = 1;
};

}  // namespace engine::simd
