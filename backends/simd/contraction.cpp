#include "simd/contraction.hpp"

#include <unistd.h>

#include "core/fail.hpp"
#include "core/integers.hpp"
#include "engine/core/parallel.hpp"

namespace engine::simd {

using namespace detail;

namespace {

Index second_level_cache_floats() {
  static const Index floats = [] {
    Index bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<Index>(bytes, 256 << 10, 2 << 20) / Index{sizeof(float)};
  }();
  return floats;
}

}  // namespace

Contraction::Contraction(const KernelRequest& request, GemmShape shape, Batch batch, Epilogue epilogue,
                         const std::function<Tensor()>& constant_b)
    : gemm_(std::move(shape)),
      batch_(std::move(batch)),
      epilogue_(std::move(epilogue)),
      batches_(product(batch_.sizes)) {
  if (request.inputs[1].constant.defined()) pack(request, constant_b);
  schedule(request.threads);
}

void Contraction::pack(const KernelRequest& request, const std::function<Tensor()>& constant_b) {
  // Batch entries that share a matrix share its packed copy.
  Ints distinct = batch_.sizes;
  for (std::size_t axis = 0; axis < distinct.size(); ++axis) {
    if (batch_.b_strides[axis] == 0) distinct[axis] = 1;
  }
  const Index matrices = product(distinct);
  const std::string format = fmt::format("{} panels of {} for {} at depth {}", matrices, gemm_.panel_width(),
                                         request.op().name, gemm_.shape().depth());
  packed_ = request.weights->get(request.inputs[1].constant, format, [&] {
    const Tensor source = constant_b();
    Tensor packed = Tensor::empty({matrices, gemm_.packed_floats()});
    parallel_for(threads_for(packed.count(), request.threads), matrices * gemm_.panels(),
                 [&](Index task, int) {
                   const Index matrix = task / gemm_.panels();
                   gemm_.pack_panel(static_cast<const float*>(source.data()) +
                                        offset_at(matrix, distinct, batch_.b_strides, distinct.size()),
                                    task % gemm_.panels(),
                                    static_cast<float*>(packed.data()) + matrix * gemm_.packed_floats());
                 });
    return packed;
  });
  packed_data_ = static_cast<const float*>(packed_.data());
  batch_.b_strides = broadcast_strides(distinct, contiguous_strides(distinct), distinct.size());
  for (Index& stride : batch_.b_strides) stride *= gemm_.packed_floats();
}

void Contraction::schedule(int threads) {
  const GemmShape& shape = gemm_.shape();
  // With few rows the time goes into loading B, not into arithmetic.
  const double work = static_cast<double>(batches_ * std::max<Index>(shape.rows, 4) * shape.columns) *
                      static_cast<double>(shape.depth());
  constexpr double work_per_thread = 1 << 18;
  threads_ = static_cast<int>(std::clamp<double>(work / work_per_thread, 1, threads));

  // Threads take consecutive tasks, so they divide the outer loop: that should be over the larger operand.
  const Index row_floats = std::min(shape.depth(), std::max(std::abs(shape.a.stride), shape.depth() / 8 + 1));
  panels_outermost_ = shape.depth() * shape.columns > shape.rows * row_floats;

  // A block of A and C stays in the cache while the panels pass. B that is packed on the way wants long
  // blocks.
  const Index fitting = second_level_cache_floats() / 4 / (row_floats + gemm_.panel_width());
  const Index longest = panels_outermost_ || !packed_.defined() ? 384 : std::clamp<Index>(fitting, 48, 192);
  Index blocks = ceil_div(shape.rows, longest);
  if (threads_ > 1) {
    // More blocks, until the tasks divide evenly among the threads or are too many for that to matter.
    const auto is_balanced = [&](Index tasks) {
      return tasks % threads_ == 0 || tasks >= Index{8} * threads_;
    };
    while (!is_balanced(batches_ * gemm_.panels() * blocks) && (blocks + 1) * max_tile_rows <= shape.rows)
      ++blocks;
  }
  block_rows_ = round_up(ceil_div(shape.rows, blocks), max_tile_rows);
  blocks_ = ceil_div(shape.rows, block_rows_);
}

void Contraction::run(const KernelArgs& args, const float* a) const {
  const Index panels = gemm_.panels();
  if (threads_ == 1 && batches_ * blocks_ == 1) {
    for (Index panel = 0; panel < panels; ++panel) run_block(args, a, 0, 0, panel, 0);
    return;
  }
  parallel_for(threads_, batches_ * blocks_ * panels, [&](Index task, int worker) {
    const Index within = task % (blocks_ * panels);
    run_block(args, a, task / (blocks_ * panels), panels_outermost_ ? within % blocks_ : within / panels,
              panels_outermost_ ? within / blocks_ : within % panels, worker);
  });
}

void Contraction::run_block(const KernelArgs& args, const float* a, Index batch, Index block, Index panel,
                            int worker) const {
  const auto offset = [&](const Ints& strides) {
    return batch == 0 ? 0 : offset_at(batch, batch_.sizes, strides, strides.size());
  };
  const GemmOperands operands{
      .a = a + offset(batch_.a_strides),
      .b = (packed_data_ != nullptr ? packed_data_ : args.input<float>(1)) + offset(batch_.b_strides),
      .scratch = packed_data_ != nullptr
                     ? nullptr
                     : static_cast<float*>(args.scratch) + worker * gemm_.scratch_floats(),
      .c = epilogue_.output(args, batch),
      .finish = epilogue_.finish(args, batch)};
  const Index begin = block * block_rows_;
  const Index end = std::min(begin + block_rows_, gemm_.shape().rows);
  const Index column = panel * gemm_.panel_width();
  gemm_.multiply(operands, begin, end, panel);
  epilogue_.run_rest(args, {batch, begin, end - begin, column,
                            std::min(gemm_.panel_width(), gemm_.shape().columns - column)});
}

}  // namespace engine::simd
