#include "core/tensor_detail.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "simd/gemm/compact.hpp"
#include "simd/isa/wide_kernels.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// One matrix times one vector: as dot products if both run along the depth, and otherwise as a weighted sum
/// of B's rows. Nothing is packed, and no lanes are wasted on a single column.
std::optional<Kernel> prepare_matrix_vector(KernelRequest& request, const MatmulLayout& layout,
                                            const Ints& order, bool as_dots) {
  const std::size_t matrix = layout.columns == 1 ? 0 : 1;
  const Index count = layout.rows * layout.columns;
  const Index stride = matrix == 0 ? layout.a.row_stride
                       : as_dots   ? layout.b.column_stride
                                   : layout.b.row_stride;
  const std::optional<Epilogue> epilogue = Epilogue::make(request, order, {}, 1, count);
  if (!epilogue) return std::nullopt;
  const int threads = threads_for(count * layout.depth / 4, request.threads);
  return Kernel{[=, kernels = &microkernels(), depth = layout.depth](const KernelArgs& args) {
    const Index tasks = threads == 1 || !as_dots ? threads : 4 * threads;
    parallel_for(threads, tasks, [&](Index task, int) {
      const Index begin = std::min(count, round_up(count * task / tasks, as_dots ? 1 : line_floats));
      const Index end = std::min(count, round_up(count * (task + 1) / tasks, as_dots ? 1 : line_floats));
      if (begin == end) return;
      float* sums = args.output<float>() + begin;
      const float* first = args.input<float>(matrix) + (as_dots ? begin * stride : begin);
      (as_dots ? kernels->dot_rows : kernels->weigh_rows)(
          {first, stride, args.input<float>(1 - matrix), depth}, end - begin, sums);
      kernels->finish_rows(sums, 1, end - begin, advanced(epilogue->finish(args, 0), 0, begin));
      epilogue->run_rest(args, {0, 0, 1, begin, end - begin});
    });
  }};
}

GemmShape shape_of(const KernelRequest& request, const MatmulLayout& layout, const Epilogue& epilogue) {
  return {.rows = layout.rows,
          .columns = layout.columns,
          .segment_depth = layout.depth,
          .a = {.stride = layout.a.row_stride},
          .a_step = layout.a.column_stride,
          .b_depth_stride = layout.b.row_stride,
          .b_column_stride = layout.b.column_stride,
          .c_stride = epilogue.output_stride(),
          .bounded_rows = BoundedRows::along(request.inputs[0], 0).value_or(BoundedRows()),
          .bounded_depth = BoundedRows::along(request.inputs[1], 0).value_or(BoundedRows())};
}

Batch batch_of(const MatmulLayout& layout) {
  return {layout.batch_sizes, layout.a.batch_strides, layout.b.batch_strides};
}

}  // namespace

std::optional<Walk> matmul_walk(KernelRequest& request, MatmulLayout& layout) {
  const Operand& a = request.inputs[0];
  const Ints order = order_with_last(request.outputs[0].sizes.size(), {});
  if (request.inputs[1].sizes.size() > 1) request.outputs[0].allow_row_gaps(order);
  if (std::ranges::all_of(layout.b.batch_strides, [](Index stride) { return stride == 0; })) {
    const Index rows = layout.batches() * layout.rows;
    const bool a_fills_batch = a.count() == rows * layout.depth;
    const std::optional<Ints> flat =
        a_fills_batch ? reshaped_strides(a.sizes, a.strides, {rows, layout.depth}) : std::nullopt;
    if (auto walk = flat ? epilogue_walk(request, order, {}, rows, layout.columns) : std::nullopt) {
      layout.rows = rows;
      layout.a.row_stride = (*flat)[0];
      layout.batch_sizes = layout.a.batch_strides = layout.b.batch_strides = {};
      return walk;
    }
  }
  if (request.has_bounded_sizes()) return std::nullopt;
  return epilogue_walk(request, order, layout.batch_sizes, layout.rows, layout.columns);
}

std::optional<Kernel> prepare_matmul(KernelRequest& request) {
  Operand& a = request.inputs[0];
  const Operand& b = request.inputs[1];
  const bool a_runs_along_depth = a.strides.back() == 1 || a.sizes.back() == 1;
  const bool a_stays_transposed = !a_runs_along_depth && a.sizes.size() > 1 &&
                                  a.strides[a.sizes.size() - 2] == 1 && !BoundedRows::along(a, 0);
  if (!a_runs_along_depth && !a_stays_transposed) a.require_contiguous();
  MatmulLayout layout(request);
  const Ints order = order_with_last(request.outputs[0].sizes.size(), {});

  const bool b_runs_along_depth = layout.b.row_stride == 1 || layout.depth == 1;
  const bool b_has_long_rows = layout.b.column_stride == 1 && layout.columns >= 256 * request.threads;
  if (layout.batches() == 1 && !is_half(b.dtype) && !request.has_bounded_sizes() &&
      (b_runs_along_depth || b_has_long_rows) && !a_stays_transposed &&
      (layout.columns == 1 || (layout.rows == 1 && !b.constant.defined()))) {
    if (std::optional<Kernel> kernel = prepare_matrix_vector(request, layout, order, b_runs_along_depth))
      return kernel;
  }

  const std::optional<Walk> walk = matmul_walk(request, layout);
  std::optional<Epilogue> epilogue = walk ? Epilogue::make(request, *walk) : std::nullopt;
  if (!epilogue) return std::nullopt;
  GemmShape shape = shape_of(request, layout, *epilogue);
  Packing packing;
  if (is_half(b.dtype))
    packing = half_packing(
        request, WeightMatrix::strided(layout.depth, layout.b.row_stride, layout.b.column_stride), shape);
  return as_kernel({request, shape, batch_of(layout), std::move(*epilogue), packing});
}

bool has_bounds_of_product(const KernelRequest& request) {
  const Operand& a = request.inputs[0];
  const Operand& b = request.inputs[1];
  const std::size_t own = request.steps[0].inputs.size();
  const auto are_fixed = [&](std::size_t first, std::size_t end) {
    return std::ranges::all_of(std::span(request.inputs).subspan(first, end - first),
                               [](const Operand& each) { return each.bounded.empty(); });
  };
  if (a.sizes.size() < 2 || (own == 2 && b.sizes.size() != 2)) return false;
  if (const std::optional<BoundedRows> rows = BoundedRows::along(a, 0))
    return are_fixed(1, own) && BoundedRows::of_all(request, own) == rows;
  const std::optional<BoundedRows> depth = BoundedRows::along(a, 1);
  return depth && request.op().id == op::matmul && a.sizes.size() == 2 && BoundedRows::along(b, 0) == depth &&
         are_fixed(2, request.inputs.size());
}

std::optional<Kernel> prepare_wide_matmul(KernelRequest& request) {
  const DType dtype = request.steps[0].dtype;
  const WideKernels& kernels = wide_kernels();
  const TileKernel& tiles = dtype == DType::float64 ? kernels.float64_gemm
                            : size_of(dtype) == 4   ? kernels.int32_gemm
                                                    : kernels.int64_gemm;
  if (request.steps.size() > 1 || tiles.lanes != microkernels().lanes) return std::nullopt;
  for (Operand& input : request.inputs) input.require_contiguous();
  if (Tensor& b = request.inputs[1].constant; b.defined() && !b.is_contiguous())
    b = request.weights->get(b, "contiguous", [&] { return b.contiguous(); });
  MatmulLayout layout(request);
  const Index words = size_of(dtype) / Index{sizeof(float)};
  for (MatmulLayout::Matrix* matrix : {&layout.a, &layout.b}) {
    for (Index& stride : matrix->batch_strides) stride *= words;
    matrix->row_stride *= words;
  }
  layout.a.column_stride = words;
  layout.b.column_stride = 1;
  layout.columns *= words;
  Walk walk;
  walk.sizes = layout.batch_sizes;
  for (const Index size : {layout.rows, layout.columns}) walk.sizes.push_back(size);
  walk.strides.assign(3, contiguous_strides(walk.sizes));
  Epilogue epilogue = Epilogue::make(request, walk).value();
  GemmShape shape = shape_of(request, layout, epilogue);
  shape.tiles = &tiles;
  return as_kernel({request, shape, batch_of(layout), std::move(epilogue)});
}

std::optional<Kernel> prepare_quantized_matmul(KernelRequest& request) {
  Operand& a = request.inputs[0];
  if (a.strides.back() != 1) a.require_contiguous();
  const KernelRequest unpacked{request.steps,
                               {a, {a.dtype, {a.sizes.back(), request.outputs[0].sizes.back()}, {0, 0}, {}}},
                               request.outputs};
  MatmulLayout layout(unpacked);
  const std::optional<Walk> walk = matmul_walk(request, layout);
  std::optional<Epilogue> epilogue =
      walk ? Epilogue::make(request, *walk, block_kernel_for(request) == nullptr) : std::nullopt;
  if (!epilogue) return std::nullopt;
  GemmShape shape = shape_of(request, layout, *epilogue);
  const Packing packing = quantized_packing(request, shape);
  return as_kernel({request, shape, batch_of(layout), std::move(*epilogue), packing});
}

}  // namespace engine::simd
