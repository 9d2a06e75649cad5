#include "ops/row_loops.hpp"

#include <array>

#include "core/integers.hpp"
#include "core/tiling.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"

namespace engine::detail {
namespace {

/// A tile is several short rows, or part of a long one. An input that is broadcast or strided within it is
/// first copied to a buffer, so the loops see only consecutive elements.
class RowLoops {
 public:
  RowLoops(const KernelRequest& request, RowKernelFinder find, TileCopier copier)
      : walk_(elementwise_walk(request)), inputs_(request.inputs.size()), copier_(copier) {
    std::vector<DType> dtypes;
    for (const Operand& input : request.inputs) dtypes.push_back(input.dtype);
    for (const Step& step : request.steps) {
      const DType input = dtypes[step.inputs.back()];
      const RowKernel faster = find != nullptr ? find(step.op->id, input, step.dtype) : nullptr;
      calls_.push_back({faster != nullptr ? faster : step.op->row_kernel(input, step.dtype), step.inputs});
      dtypes.push_back(step.dtype);
    }
    for (const DType dtype : dtypes) element_sizes_.push_back(size_of(dtype));

    const std::int64_t widest = std::ranges::max(element_sizes_);
    const std::int64_t tile_bytes = widest == 8 ? 2048 : 4096;
    width_ = std::min(walk_.columns(), tile_bytes / widest);
    height_ = std::min(walk_.rows(), width_ >= 256 ? 1 : tile_bytes / widest / width_);
    bool needs_buffers = calls_.size() > 1;
    for (std::size_t i = 0; i < inputs_; ++i) needs_buffers = needs_buffers || !is_consecutive(i);
    buffer_bytes_ = needs_buffers ? round_up(width_ * height_ * widest, 64) : 0;
    if (!needs_buffers) width_ = std::min(walk_.columns(), 8 * tile_bytes / widest);
  }

  std::int64_t tiles() const { return Tiling(walk_, height_, width_).count(); }
  std::int64_t worker_bytes() const { return buffer_bytes_ * (std::ssize(element_sizes_) - 1); }

  void run(const KernelArgs& args, std::int64_t begin, std::int64_t end, std::byte* buffers) const {
    std::array<void*, max_row_values> values;
    // What each buffer holds. A broadcast input comes round again, and is then not copied.
    std::array<Held, max_row_values> held;
    std::fill_n(held.begin(), inputs_, Held{nullptr, 0});
    Tiling(walk_, height_, width_).for_each(begin, end, [&](const Tiling::Tile& tile) {
      const std::int64_t rows = tile.rows;
      const std::int64_t columns = tile.columns;
      const auto address = [&](void* first, std::size_t operand, std::int64_t size) {
        return static_cast<std::byte*>(first) + tile.offset(walk_, operand) * size;
      };
      for (std::size_t i = 0; i < inputs_; ++i) {
        const void* source = values[i] = address(args.inputs[i], i, element_sizes_[i]);
        if (is_consecutive(i)) continue;
        values[i] = buffers + i * buffer_bytes_;
        if (held[i].source == source && held[i].count >= rows * columns) continue;
        held[i] = {source, rows * columns};
        copy_tile({source, walk_.row_stride(i), walk_.column_stride(i), values[i], columns, 1, rows, columns,
                   element_sizes_[i]},
                  copier_);
      }
      for (std::size_t value = inputs_; const Call& call : calls_) {
        values[value] = &call == &calls_.back() ? address(args.outputs[0], inputs_, element_sizes_.back())
                                                : buffers + value * buffer_bytes_;
        std::array<void*, max_row_values> operands;
        for (std::size_t i = 0; i < call.inputs.size(); ++i) operands[i] = values[call.inputs[i]];
        operands[call.inputs.size()] = values[value++];
        call.loop(operands.data(), rows * columns);
      }
    });
  }

 private:
  struct Call {
    RowKernel loop;
    SmallVector<std::size_t, 4> inputs;
  };
  struct Held {
    const void* source;
    std::int64_t count;
  };

  bool is_consecutive(std::size_t input) const {
    return (width_ == 1 || walk_.column_stride(input) == 1) &&
           (height_ == 1 || walk_.row_stride(input) == width_);
  }

  Walk walk_;
  std::size_t inputs_;
  TileCopier copier_;
  std::vector<Call> calls_;
  Ints element_sizes_;  // by value, as in a step's inputs
  std::int64_t width_;
  std::int64_t height_;
  std::int64_t buffer_bytes_;
};

}  // namespace

Kernel row_loops_kernel(KernelRequest& request, RowKernelFinder find, TileCopier copier) {
  follow_input_layout(request);
  RowLoops loops(request, find, copier);
  const int threads = threads_for(request.outputs[0].count() * std::ssize(request.steps), request.threads);
  const std::int64_t bytes = loops.worker_bytes();
  const std::int64_t tiles = loops.tiles();
  const std::int64_t tasks = std::min<std::int64_t>(tiles, threads == 1 ? 1 : 4 * threads);
  const auto run = [=, loops = std::move(loops)](const KernelArgs& args) {
    parallel_for(threads, tasks, [&](std::int64_t task, int worker) {
      loops.run(args, tiles * task / tasks, tiles * (task + 1) / tasks,
                static_cast<std::byte*>(args.scratch) + worker * bytes);
    });
  };
  return {run, threads * bytes, true};
}

}  // namespace engine::detail
