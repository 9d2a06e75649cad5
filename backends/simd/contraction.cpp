#include "simd/contraction.hpp"

#include "core/fail.hpp"
#include "core/integers.hpp"
#include "engine/core/parallel.hpp"

namespace engine::simd {

using namespace detail;

Contraction::Contraction(const KernelRequest& request, GemmShape shape, Batch batch, Epilogue epilogue,
                         PanelPacker packer)
    : gemm_(std::move(shape)),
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
}

Index Contraction::scratch_bytes() const {
  if (packed_.defined()) return 0;
  return round_up(packer_ ? product(matrices_) * gemm_.packed_floats() : threads_ * gemm_.scratch_floats(),
                  16) *
         Index{sizeof(float)};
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
  panels_outermost_ = shape.depth() * shape.columns > shape.rows * row_floats;

  // A block of A and C stays in the cache while the panels pass. B that is packed on the way wants long
  // blocks.
  const Index fitting = second_level_cache_floats() / 4 / (row_floats + gemm_.panel_width());
  const Index longest = panels_outermost_ || !packer_ ? 384 : std::clamp<Index>(fitting, 48, 192);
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
  const float* packed = packed_data_;
  if (packed == nullptr && packer_) {
    pack(args.input<float>(1), static_cast<float*>(args.scratch), threads_);
    packed = static_cast<const float*>(args.scratch);
  }
  const Index panels = gemm_.panels();
  if (threads_ == 1 && batches_ * blocks_ == 1) {
    for (Index panel = 0; panel < panels; ++panel) run_block(args, a, packed, 0, 0, panel, 0);
    return;
  }
  parallel_for(threads_, batches_ * blocks_ * panels, [&](Index task, int worker) {
    const Index within = task % (blocks_ * panels);
    run_block(args, a, packed, task / (blocks_ * panels),
              panels_outermost_ ? within % blocks_ : within / panels,
              panels_outermost_ ? within / blocks_ : within % panels, worker);
  });
}

void Contraction::run_block(const KernelArgs& args, const float* a, const float* packed, Index batch,
                            Index block, Index panel, int worker) const {
  const auto offset = [&](const Ints& strides) {
    return batch == 0 ? 0 : offset_at(batch, batch_.sizes, strides, strides.size());
  };
  const GemmOperands operands{
      .a = a + offset(batch_.a_strides),
      .b = packed != nullptr ? packed + offset(packed_strides_)
                             : args.input<float>(1) + offset(batch_.b_strides),
      .scratch =
          packed != nullptr ? nullptr : static_cast<float*>(args.scratch) + worker * gemm_.scratch_floats(),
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
