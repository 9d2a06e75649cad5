#include "simd/gemm/contraction.hpp"

#include "core/fail.hpp"
#include "core/integers.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// A transposed A, as in a weight's gradient, misses the cache at each step of each panel's pass over it. So
/// its blocks are copied, and `shape` then describes the copy.
Packing with_copied_rows(GemmShape& shape, Packing packing) {
  if (shape.a_step <= 1 || shape.a.stride != 1 || shape.rows == 1 ||
      shape.columns <= shape.tiles->panel_width(shape.columns))
    return packing;
  const Index stride = round_up(shape.depth(), line_floats) | line_floats;  // an odd number of lines
  packing.rows = [=, step = shape.a_step, transpose = microkernels().transpose](const float* a, Index rows,
                                                                                Index depth, float* into) {
    transpose(a, step, depth, rows, into, stride);
  };
  packing.row_stride = 1;
  shape.a_step = 1;
  shape.a.stride = stride;
  return packing;
}

}  // namespace

Contraction::Contraction(const KernelRequest& request, GemmShape shape, Batch batch, Epilogue epilogue,
                         Packing packing)
    : packing_(with_copied_rows(shape, std::move(packing))),
      gemm_(std::move(shape)),
      batch_(std::move(batch)),
      epilogue_(std::move(epilogue)),
      traits_{.stages_rows = bool(packing_.rows),
              .stages_panels = gemm_.unpacks() || gemm_.shape().decoder ||
                               (!packing_.panels && !request.inputs[1].constant.defined()),
              .may_split_depth = !packing_.rows && request.steps[0].dtype == DType::float32 &&
                                 gemm_.shape().c_stride == gemm_.shape().columns &&
                                 !request.has_bounded_sizes()},
      schedule_(gemm_, product(batch_.sizes), request.threads, traits_),
      matrices_(batch_.sizes) {
  for (std::size_t axis = 0; axis < matrices_.size(); ++axis) {
    if (batch_.b_strides[axis] == 0) matrices_[axis] = 1;
  }
  packed_strides_ = broadcast_strides(matrices_, contiguous_strides(matrices_), matrices_.size());
  for (Index& stride : packed_strides_) stride *= gemm_.packed_floats();

  const Tensor b = gemm_.shape().decoder ? Tensor() : request.inputs[1].constant;
  const bool has_short_blocks = !request.has_bounded_sizes() && !gemm_.shape().decoder &&
                                schedule_.blocks() > 1 && schedule_.block_rows() < Schedule::long_block;
  if (!packing_.panels && (b.defined() || has_short_blocks)) packing_.panels = &Gemm::pack_panel;
  if (packing_.prepack) {
    packed_ = std::exchange(packing_.prepack, {})(gemm_);
  } else if (b.defined()) {
    const std::string format = fmt::format("{} panels of {} for {} at depth {}", product(matrices_),
                                           gemm_.panel_width(), request.op().name, gemm_.shape().depth());
    packed_ = request.weights->get(b, format, [&] {
      Tensor packed = Tensor::empty({product(matrices_), gemm_.packed_floats()});
      pack(static_cast<const float*>(b.data()), static_cast<float*>(packed.data()), request.threads);
      return packed;
    });
  }
  if (packed_.defined()) packed_data_ = static_cast<const float*>(packed_.data());

  if (packing_.panels && !packed_.defined())
    shared_floats_ = round_up(product(matrices_) * gemm_.packed_floats(), line_floats);
  if (schedule_.splits() > 1) {
    partial_sums_ = shared_floats_;
    shared_floats_ += schedule_.splits() * split_floats();
  }
  panel_floats_ = !packing_.panels || gemm_.unpacks() ? gemm_.scratch_floats() : 0;
  // Fewer rows may be cut into longer blocks.
  const Index block_rows = gemm_.shape().bounded_rows
                               ? std::min(gemm_.shape().rows, 2 * Schedule::longest_block)
                               : schedule_.block_rows();
  worker_floats_ = panel_floats_ + (packing_.rows ? block_rows * gemm_.shape().a.stride : 0);
  is_one_strip_ = packed_.defined() && product(batch_.sizes) == 1 && schedule_.threads() == 1 &&
                  !packing_.rows && !request.has_bounded_sizes() && gemm_.is_one_strip() &&
                  gemm_.packed_floats() <= second_level_cache_floats() / 4;
}

Index Contraction::scratch_bytes() const {
  return (shared_floats_ + schedule_.threads() * worker_floats_) * Index{sizeof(float)};
}

void Contraction::pack(const float* b, float* packed, int threads) const {
  const Index matrices = product(matrices_);
  parallel_for(threads_for(matrices * gemm_.packed_floats(), threads), matrices * gemm_.panels(),
               [&](Index task, int) {
                 const Index matrix = task / gemm_.panels();
                 packing_.panels(gemm_, b + offset_at(matrix, matrices_, batch_.b_strides, matrices_.size()),
                                 task % gemm_.panels(), packed + matrix * gemm_.packed_floats());
               });
}

void Contraction::run(const KernelArgs& args, const float* a) const {
  if (is_one_strip_) {
    gemm_.multiply_strip(a, packed_data_, args.output<float>(), epilogue_.finish(args, 0));
    return epilogue_.run_rest(args, {0, 0, gemm_.shape().rows, 0, gemm_.shape().columns});
  }
  const float* packed = packed_data_;
  if (packed == nullptr && packing_.panels) {
    pack(args.input<float>(1), static_cast<float*>(args.scratch), schedule_.threads());
    packed = static_cast<const float*>(args.scratch);
  }
  const Index rows = gemm_.shape().bounded_rows(args, gemm_.shape().rows);
  if (rows == 0) return;
  const Schedule& schedule =
      rows == gemm_.shape().rows ? schedule_ : Schedule(gemm_, rows, 1, schedule_.threads(), traits_);
  schedule.run([&](const Schedule::Task& task) { run_task(args, a, packed, task); });
  if (schedule_.splits() > 1) add_partial_sums(args);
}

Index Contraction::split_floats() const {
  return round_up(product(batch_.sizes) * gemm_.shape().rows * gemm_.shape().columns, line_floats);
}

void Contraction::add_partial_sums(const KernelArgs& args) const {
  const Index rows = gemm_.shape().rows;
  const Index columns = gemm_.shape().columns;
  for (Index batch = 0; batch < product(batch_.sizes); ++batch) {
    float* c = epilogue_.output(args, batch);
    microkernels().reduce(Combine::sum,
                          static_cast<float*>(args.scratch) + partial_sums_ + batch * rows * columns,
                          schedule_.splits(), split_floats(), rows * columns, 1, c);
    microkernels().finish_rows(c, rows, columns, epilogue_.finish(args, batch));
    epilogue_.run_rest(args, {batch, 0, rows, 0, columns});
  }
}

void Contraction::run_task(const KernelArgs& args, const float* a, const float* packed,
                           const Schedule::Task& task) const {
  const GemmShape& shape = gemm_.shape();
  const auto offset = [&](const Ints& strides) {
    return task.batch == 0 ? 0 : offset_at(task.batch, batch_.sizes, strides, strides.size());
  };
  float* const own_memory = static_cast<float*>(args.scratch) + shared_floats_ + task.worker * worker_floats_;
  GemmOperands operands{.a = a + offset(batch_.a_strides),
                        .b = packed != nullptr ? packed + offset(packed_strides_)
                                               : args.input<float>(1) + offset(batch_.b_strides),
                        .scratch = panel_floats_ > 0 ? own_memory : nullptr,
                        .c = epilogue_.output(args, task.batch),
                        .finish = epilogue_.finish(args, task.batch),
                        .is_b_cold = packed_data_ != nullptr && panel_floats_ == 0,
                        .depth = shape.bounded_depth(args, shape.depth())};

  if (schedule_.splits() > 1) {
    operands.c = static_cast<float*>(args.scratch) + partial_sums_ + task.split * split_floats() +
                 task.batch * shape.rows * shape.columns;
    operands.finish = {};
    operands.split = task.split;
    operands.splits = schedule_.splits();
  }

  Index begin = task.first_row;
  if (packing_.rows) {
    if (task.has_new_rows)
      packing_.rows(operands.a + begin * packing_.row_stride, task.rows, operands.depth,
                    own_memory + panel_floats_);
    operands.a = own_memory + panel_floats_;
    operands.c += begin * shape.c_stride;
    operands.finish = advanced(operands.finish, begin, 0);
    begin = 0;
  }

  for (Index panel = task.first_panel; panel < task.end_panel; ++panel)
    gemm_.multiply(operands, begin, begin + task.rows, panel);
  if (schedule_.splits() > 1) return;
  const Index column = task.first_panel * gemm_.panel_width();
  epilogue_.run_rest(args, {task.batch, task.first_row, task.rows, column,
                            std::min(task.end_panel * gemm_.panel_width(), shape.columns) - column});
}

Kernel as_kernel(Contraction contraction) {
  const Index scratch_bytes = contraction.scratch_bytes();
  return {[contraction = std::move(contraction)](const KernelArgs& args) {
            contraction.run(args, args.input<float>(0));
          },
          scratch_bytes};
}

}  // namespace engine::simd
