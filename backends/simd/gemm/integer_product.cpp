// The tiles multiply levels as they are. With A's zero point za and B's zb, what is wanted is
//   sum (a - za)(b - zb) = sum (a - base) b + (base - za) sum b - zb sum (a - za),
// so B's column sums are kept with its panels, and A's row sums are taken if any zb is not 0.
#include "simd/gemm/integer_product.hpp"

#include "core/fail.hpp"
#include "ops/layout.hpp"
#include "simd/gemm/requantizer.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// So many rows of sums, each of a few panels, stay in the first-level cache.
constexpr Index most_integer_rows = 96;

Index sums_width(const Gemm& gemm) {
  return std::min(8 * std::max(microkernels().lanes, gemm.lanes()), IntegerSums::max_columns) /
         gemm.panel_width() * gemm.panel_width();
}

class IntegerKernel {
 public:
  static GemmShape shape_of(const IntegerProduct& product) {
    return {.rows = product.rows,
            .columns = product.columns,
            .segment_depth = ceil_div(product.b.depth(), integer_step),
            .a = {.stride = EncodingSpace::stride_for(product.b.depth())},
            .c_stride = IntegerSums::max_columns + line_floats,
            .tiles = integer_kernels().tiles,
            .format = {.unit_bytes = integer_step},
            .step_cost = integer_step / 2};
  }

  IntegerKernel(const KernelRequest& request, IntegerProduct given, Requantizer requantizer)
      : product_(std::move(given)),
        gemm_(shape_of(product_)),
        requantizer_(std::move(requantizer)),
        schedule_(gemm_, product(product_.batch.sizes), request.threads,
                  {.stages_rows = true, .most_rows = most_integer_rows}),
        a_flip_(sign_flip(request.inputs[0])),
        b_flip_(sign_flip(request.inputs[1]) ^ 128),
        depth_(product_.b.depth()),
        a_end_(Extent({request.inputs[0].dtype, request.inputs[0].sizes}, request.inputs[0].strides).high),
        sums_width_(sums_width(gemm_)),
        matrices_(product_.batch.sizes),
        matrix_words_(
            round_up(gemm_.packed_floats() + round_up(product_.columns, gemm_.lanes()) + max_panel_width,
                     line_floats)) {
    for (std::size_t axis = 0; axis < matrices_.size(); ++axis) {
      if (product_.batch.b_strides[axis] == 0) matrices_[axis] = 1;
    }
    matrix_strides_ = broadcast_strides(matrices_, contiguous_strides(matrices_), matrices_.size());
    if (const Tensor& zero_points = request.inputs[3].constant; zero_points.defined())
      needs_row_sums_ = std::ranges::count(zero_points.to_vector<int>(), b_flip_) != zero_points.count();
    const Tensor& b = request.inputs[1].constant;
    if (!b.defined()) return;
    const std::string format = fmt::format("{} panels of {} by {} for {} at depth {}", product(matrices_),
                                           gemm_.panel_width(), gemm_.lanes(), request.op().name, depth_);
    packed_ = request.weights->get(b, format, [&] {
      Tensor packed = Tensor::empty({product(matrices_), matrix_words_}, DType::int32);
      pack(static_cast<const std::uint8_t*>(b.data()), static_cast<std::int32_t*>(packed.data()),
           request.threads);
      return packed;
    });
    product_.b = {};
  }

  Index scratch_bytes() const {
    return 4 * (shared_words() + schedule_.threads() * WorkerMemory(*this, nullptr).words);
  }

  void operator()(const KernelArgs& args) const {
    auto* const scratch = static_cast<std::int32_t*>(args.scratch);
    if (!packed_.defined()) pack(args.input<std::uint8_t>(1), scratch, schedule_.threads());
    const auto* packed = packed_.defined() ? static_cast<const std::int32_t*>(packed_.data()) : scratch;
    const Index worker_words = WorkerMemory(*this, nullptr).words;
    schedule_.run([&](const Schedule::Task& task) {
      const WorkerMemory memory(*this, scratch + shared_words() + task.worker * worker_words);
      if (task.has_new_rows) std::construct_at(memory.encoded, encode(args, task, memory));
      multiply(args, task, memory,
               packed + offset_at(task.batch, product_.batch.sizes, matrix_strides_, matrices_.size()) *
                            matrix_words_);
    });
  }

 private:
  struct WorkerMemory {
    WorkerMemory(const IntegerKernel& kernel, std::int32_t* first) {
      const auto take = [&]<class T>(T*& part, Index count) {
        part = first != nullptr ? reinterpret_cast<T*>(first + words) : nullptr;
        words += round_up(ceil_div(count * Index{sizeof(T)}, 4), line_floats);
      };
      const Index rows = kernel.schedule_.block_rows();
      space.stride = kernel.gemm_.shape().a.stride;
      space.columns = kernel.product_.columns;
      take(encoded, 1);  // the first row's start value follows it
      take(space.rows, rows * space.stride);
      take(space.row_sums, rows);
      take(sums, rows * kernel.gemm_.shape().c_stride);
      take(gathered, kernel.product_.gathers ? rows * (kernel.depth_ + IntegerProduct::row_slack) : 0);
      take(space.outliers, EncodingSpace::outliers_for(rows, kernel.depth_));
      if (!kernel.needs_row_sums_) space.row_sums = nullptr;
    }

    Index words = 0;
    EncodedRows* encoded = nullptr;
    EncodingSpace space{};
    std::int32_t* sums = nullptr;
    std::uint8_t* gathered = nullptr;
  };
  static_assert(sizeof(EncodedRows) < 4 * (line_floats - 1));

  Index shared_words() const { return packed_.defined() ? 0 : product(matrices_) * matrix_words_; }

  /// Each matrix has its panels, and then its column sums.
  void pack(const std::uint8_t* b, std::int32_t* packed, int threads) const {
    const Index tasks = product(matrices_) * gemm_.panels();
    parallel_for(threads_for(product(matrices_) * matrix_words_, threads), tasks, [&](Index task, int) {
      const Index matrix = task / gemm_.panels();
      const Index panel = task % gemm_.panels();
      const Index first = panel * gemm_.panel_width();
      const Index width = gemm_.packed_width(panel);
      std::int32_t* const into = packed + matrix * matrix_words_;
      auto* const bytes = reinterpret_cast<std::int8_t*>(into) + gemm_.panel_offset(panel);
      std::fill_n(bytes, gemm_.panel_bytes(panel), 0);
      const Index across = product_.b.column_stride;
      const std::uint8_t* const from =
          b + offset_at(matrix, matrices_, product_.batch.b_strides, matrices_.size()) + first * across;
      std::array<std::int32_t, max_panel_width> sums{};
      const std::uint8_t flip = b_flip_;
      for (Index k = 0, columns = gemm_.columns_of(panel); k < depth_; ++k) {
        const std::uint8_t* row = from + product_.b.depth_offsets[k];
        std::int8_t* to = bytes + k / 4 * 4 * width + k % 4;
        for (Index i = 0; i < columns; ++i)
          sums[i] += to[4 * i] = static_cast<std::int8_t>(row[i * across] ^ flip);
      }
      std::copy_n(sums.begin(), width, into + gemm_.packed_floats() + first);
    });
  }

  std::uint8_t a_zero_point(const KernelArgs& args) const { return *args.input<std::uint8_t>(2) ^ a_flip_; }

  EncodedRows encode(const KernelArgs& args, const Schedule::Task& task, const WorkerMemory& memory) const {
    const Batch& batch = product_.batch;
    const std::uint8_t* a = args.input<std::uint8_t>(0);
    LevelRows rows{a + offset_at(task.batch, batch.sizes, batch.a_strides, batch.sizes.size()),
                   0,
                   a + a_end_,
                   task.rows,
                   depth_,
                   a_flip_,
                   a_zero_point(args)};
    product_.source(task.first_row, memory.gathered, rows);
    return kernels_->encode(rows, memory.space, *kernels_->tiles);
  }

  void multiply(const KernelArgs& args, const Schedule::Task& task, const WorkerMemory& memory,
                const std::int32_t* packed) const {
    const EncodedRows& encoded = *memory.encoded;
    const GemmOperands operands{.a = reinterpret_cast<const float*>(memory.space.rows),
                                .b = reinterpret_cast<const float*>(packed),
                                .tiles = encoded.tiles};
    const Index stride = gemm_.shape().c_stride;
    for (Index panel = task.first_panel; panel < task.end_panel;) {
      const Index first = panel * gemm_.panel_width();
      Index columns = 0;
      for (; panel < task.end_panel && columns < sums_width_; columns += gemm_.columns_of(panel++)) {
        gemm_.multiply_into(reinterpret_cast<float*>(memory.sums + columns), operands, 0, task.rows, panel);
        if (encoded.outliers.empty()) continue;
        encoded.add_outliers(encoded.outliers, packed + gemm_.panel_offset(panel) / 4,
                             gemm_.packed_width(panel) / gemm_.lanes(), memory.sums + columns, stride);
      }
      std::array<std::int32_t, IntegerSums::max_columns> row_factors;
      const std::uint8_t* zero_points =
          args.input<std::uint8_t>(3) + task.batch * product_.zero_point_batch_stride;
      for (Index i = 0; needs_row_sums_ && i < columns; ++i)
        row_factors[i] =
            -static_cast<std::int8_t>(zero_points[(first + i) * product_.zero_point_stride] ^ b_flip_);
      requantizer_.run(args, {task.batch, task.first_row, task.rows, first, columns},
                       {.sums = memory.sums,
                        .stride = stride,
                        .rows = task.rows,
                        .columns = columns,
                        .column_sums = packed + gemm_.packed_floats() + first,
                        .column_factor = encoded.base - a_zero_point(args),
                        .row_sums = memory.space.row_sums,
                        .row_factors = row_factors.data()});
    }
  }

  const IntegerKernels* kernels_ = &integer_kernels();
  IntegerProduct product_;
  Gemm gemm_;
  Requantizer requantizer_;
  Schedule schedule_;
  std::uint8_t a_flip_;  // makes its levels unsigned
  std::uint8_t b_flip_;  // makes them signed
  Index depth_;
  Index a_end_;
  Index sums_width_;
  Ints matrices_;  // the batch's sizes, with 1 where entries share a matrix of B
  Ints matrix_strides_;
  Index matrix_words_;
  bool needs_row_sums_ = true;
  Tensor packed_;
};

}  // namespace

bool has_plain_zero_points(const KernelRequest& request, Index b_axis) {
  const Operand& zero_points = request.inputs[3];
  const Index axis = std::ssize(zero_points.sizes) + b_axis;
  return request.inputs[2].count() == 1 && zero_points.count() == (axis >= 0 ? zero_points.sizes[axis] : 1);
}

std::optional<Kernel> integer_kernel(KernelRequest& request, IntegerProduct product, const Walk& walk) {
  std::optional<Requantizer> requantizer =
      Requantizer::make(request, walk, IntegerKernel::shape_of(product).c_stride);
  if (!requantizer) return std::nullopt;
  request.inputs[3].require_contiguous();
  const IntegerKernel kernel(request, std::move(product), std::move(*requantizer));
  return Kernel{kernel, kernel.scratch_bytes()};
}

std::optional<Kernel> prepare_integer_matmul(KernelRequest& request) {
  Operand& a = request.inputs[0];
  const bool has_columns = request.inputs[1].sizes.size() > 1;
  if (!has_plain_zero_points(request, -1) || (!has_columns && request.inputs[3].count() > 1))
    return std::nullopt;
  if (a.strides.back() != 1 && a.sizes.back() > 1) a.require_contiguous();
  MatmulLayout layout(request);
  const std::optional<Walk> walk = matmul_walk(request, layout);
  if (!walk) return std::nullopt;
  const auto in_place = [stride = layout.a.row_stride](Index first_row, std::uint8_t*, LevelRows& rows) {
    rows.first += first_row * stride;
    rows.stride = stride;
  };
  return integer_kernel(
      request,
      {.rows = layout.rows,
       .columns = layout.columns,
       .b = WeightMatrix::strided(layout.depth, layout.b.row_stride, layout.b.column_stride),
       .batch = {layout.batch_sizes, layout.a.batch_strides, layout.b.batch_strides},
       .source = in_place,
       .zero_point_stride = request.inputs[3].count() > 1 ? 1 : 0},
      *walk);
}

}  // namespace engine::simd
