#include "simd/gemm/contraction.hpp"

#include "core/fail.hpp"
#include "core/integers.hpp"
#include "engine/core/parallel.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// Rows in a block. Those of a long one repay packing B for them alone.
constexpr Index shortest_block = 48;
constexpr Index long_block = 192;
constexpr Index longest_block = 384;

/// A transposed A, as in a weight's gradient, misses the cache at each step of each panel's pass over it.
bool repays_copying(const GemmShape& shape) {
  return shape.a_step > 1 && shape.a.stride == 1 && shape.rows > 1 &&
         shape.columns > microkernels().panel_width(shape.columns);
}

GemmShape with_copied_a(GemmShape shape) {
  shape.a_step = 1;
  shape.a.stride = round_up(shape.depth(), line_floats) | line_floats;  // an odd number of lines
  return shape;
}

}  // namespace

Contraction::Contraction(const KernelRequest& request, GemmShape shape, Batch batch, Epilogue epilogue,
                         PanelPacker packer)
    : transposed_stride_(repays_copying(shape) ? shape.a_step : 0),
      gemm_(transposed_stride_ != 0 ? with_copied_a(std::move(shape)) : std::move(shape)),
      batch_(std::move(batch)),
      epilogue_(std::move(epilogue)),
      packer_(std::move(packer)),
      matrices_(batch_.sizes),
      batches_(product(batch_.sizes)) {
  for (std::size_t axis = 0; axis < matrices_.size(); ++axis) {
    if (batch_.b_strides[axis] == 0) matrices_[axis] = 1;
  }
  packed_strides_ = broadcast_strides(matrices_, contiguous_strides(matrices_), matrices_.size());
  for (Index& stride : packed_strides_) stride *= gemm_.packed_floats();

  if (const Tensor& b = request.inputs[1].constant; b.defined()) {
    if (!packer_) packer_ = &Gemm::pack_panel;
    const std::string format = fmt::format("{} panels of {} for {} at depth {}", product(matrices_),
                                           gemm_.panel_width(), request.op().name, gemm_.shape().depth());
    packed_ = request.weights->get(b, format, [&] {
      Tensor packed = Tensor::empty({product(matrices_), gemm_.packed_floats()});
      pack(static_cast<const float*>(b.data()), static_cast<float*>(packed.data()), request.threads);
      return packed;
    });
    packed_data_ = static_cast<const float*>(packed_.data());
  }
  schedule(request.threads);
  is_one_strip_ = packed_.defined() && batches_ == 1 && threads_ == 1 && transposed_stride_ == 0 &&
                  gemm_.is_one_strip() && gemm_.packed_floats() <= second_level_cache_floats() / 4;
}

Index Contraction::scratch_bytes() const {
  return (shared_floats_ + threads_ * worker_floats_) * Index{sizeof(float)};
}

void Contraction::pack(const float* b, float* packed, int threads) const {
  const Index matrices = product(matrices_);
  parallel_for(threads_for(matrices * gemm_.packed_floats(), threads), matrices * gemm_.panels(),
               [&](Index task, int) {
                 const Index matrix = task / gemm_.panels();
                 packer_(gemm_, b + offset_at(matrix, matrices_, batch_.b_strides, matrices_.size()),
                         task % gemm_.panels(), packed + matrix * gemm_.packed_floats());
               });
}

void Contraction::schedule(int threads) {
  const GemmShape& shape = gemm_.shape();
  // With few rows the time goes into loading B, not into arithmetic.
  const double work = static_cast<double>(batches_ * std::max<Index>(shape.rows, 4) * shape.columns) *
                      static_cast<double>(shape.depth());
  constexpr double work_per_thread = 1 << 18;
  threads_ = static_cast<int>(std::clamp<double>(work / work_per_thread, 1, threads));

  // Threads take consecutive tasks, so they divide the outer loop: that should be over the larger operand.
  const Index row_floats =
      shape.a_step != 1 ? shape.depth()
                        : std::min(shape.depth(), std::max(std::abs(shape.a.stride), shape.depth() / 8 + 1));
  const bool is_copied = transposed_stride_ != 0;
  panels_outermost_ = !is_copied && shape.depth() * shape.columns > shape.rows * row_floats;

  // The epilogue takes a task's part of C at once, which should be wide but stay in the cache. With rows
  // outermost, so should the block of A.
  const Index span_columns = std::min<Index>(panels_outermost_ ? 96 : 384, shape.columns);
  span_panels_ = std::max<Index>(1, (span_columns + microkernels().lanes - 1) / gemm_.panel_width());
  if (span_columns == shape.columns) span_panels_ = gemm_.panels();
  const Index fitting = second_level_cache_floats() / 3 / (row_floats + span_columns);
  const bool takes_long_blocks = panels_outermost_ || (!packer_ && !is_copied && shape.rows <= longest_block);
  Index blocks = ceil_div(
      shape.rows, takes_long_blocks ? longest_block : std::clamp(fitting, shortest_block, long_block));
  if (threads_ > 1) {
    // Smaller tasks, until they are so many that threads end together, or at least divide evenly.
    const auto tasks = [&] { return batches_ * blocks * ceil_div(gemm_.panels(), span_panels_); };
    while (tasks() < Index{8} * threads_ && span_panels_ > 1) span_panels_ /= 2;
    while (tasks() < Index{8} * threads_ && tasks() % threads_ != 0 &&
           (blocks + 1) * common_tile_rows <= shape.rows)
      ++blocks;
  }
  block_rows_ = round_up(ceil_div(shape.rows, blocks), common_tile_rows);
  blocks_ = ceil_div(shape.rows, block_rows_);
  spans_ = ceil_div(gemm_.panels(), span_panels_);
  if (!packer_ && blocks_ > 1 && block_rows_ < long_block) packer_ = &Gemm::pack_panel;

  if (packer_ && !packed_.defined())
    shared_floats_ = round_up(product(matrices_) * gemm_.packed_floats(), line_floats);
  worker_floats_ = (packer_ ? 0 : gemm_.scratch_floats()) + (is_copied ? block_rows_ * shape.a.stride : 0);
}

void Contraction::run(const KernelArgs& args, const float* a) const {
  if (is_one_strip_) {
    gemm_.multiply_strip(a, packed_data_, args.output<float>(), epilogue_.finish(args, 0));
    return epilogue_.run_rest(args, {0, 0, gemm_.shape().rows, 0, gemm_.shape().columns});
  }
  const float* packed = packed_data_;
  if (packed == nullptr && packer_) {
    pack(args.input<float>(1), static_cast<float*>(args.scratch), threads_);
    packed = static_cast<const float*>(args.scratch);
  }
  std::array<const float*, max_threads> copied;
  copied[0] = nullptr;
  const Index tasks = blocks_ * spans_;
  if (batches_ * tasks == 1) return run_task(args, a, packed, {}, 0, copied[0]);
  std::fill_n(copied.begin(), threads_, nullptr);
  parallel_for(threads_, batches_ * tasks, [&](Index task, int worker) {
    const Index within = task % tasks;
    run_task(args, a, packed,
             {task / tasks, panels_outermost_ ? within % blocks_ : within / spans_,
              panels_outermost_ ? within / blocks_ : within % spans_},
             worker, copied[worker]);
  });
}

void Contraction::run_task(const KernelArgs& args, const float* a, const float* packed, const Task& task,
                           int worker, const float*& copied) const {
  const GemmShape& shape = gemm_.shape();
  const auto offset = [&](const Ints& strides) {
    return task.batch == 0 ? 0 : offset_at(task.batch, batch_.sizes, strides, strides.size());
  };
  GemmOperands operands{.a = a + offset(batch_.a_strides),
                        .c = epilogue_.output(args, task.batch),
                        .finish = epilogue_.finish(args, task.batch)};
  float* const own_memory = static_cast<float*>(args.scratch) + shared_floats_ + worker * worker_floats_;
  if (packed != nullptr) {
    operands.b = packed + offset(packed_strides_);
  } else {
    operands.b = args.input<float>(1) + offset(batch_.b_strides);
    operands.scratch = own_memory;
  }

  const Index first_row = task.block * block_rows_;
  const Index rows = std::min(block_rows_, shape.rows - first_row);
  Index begin = first_row;
  if (transposed_stride_ != 0) {
    float* copy = own_memory + (packer_ ? 0 : gemm_.scratch_floats());
    if (std::exchange(copied, operands.a + first_row) != operands.a + first_row)
      microkernels().transpose(copied, transposed_stride_, shape.depth(), rows, copy, shape.a.stride);
    operands.a = copy;
    operands.c += first_row * shape.c_stride;
    operands.finish = advanced(operands.finish, first_row, 0);
    begin = 0;
  }

  const Index first_panel = task.span * span_panels_;
  const Index end_panel = std::min(first_panel + span_panels_, gemm_.panels());
  for (Index panel = first_panel; panel < end_panel; ++panel)
    gemm_.multiply(operands, begin, begin + rows, panel);
  const Index column = first_panel * gemm_.panel_width();
  epilogue_.run_rest(args, {task.batch, first_row, rows, column,
                            std::min(end_panel * gemm_.panel_width(), shape.columns) - column});
}

}  // namespace engine::simd
