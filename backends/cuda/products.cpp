// The products in device/products.cuh.
#include "core/integers.hpp"
#include "cuda/kernels.hpp"
#include "passes/compact_weights.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

/// With more rows, arithmetic takes longer than reading the weight. Expanding it for cuBLAS then pays.
constexpr std::int64_t max_thin_rows = 16;

/// The right factor, with a row for each column of the result.
struct Weight {
  std::string type;
  Fields fields;
  bool is_depth_adjacent;
  bool has_runs = true;
};

Fields matrix_fields(const KernelRequest& request, std::size_t input) {
  const Ints& strides = request.inputs[input].strides;
  return Fields(Pointer::input(input), strides[0], strides[1]);
}

Weight plain_weight(const Operand& b) {
  return {fmt::format("Matrix<{}>", b.dtype), Fields(Pointer::input(1), b.strides[1], b.strides[0]),
          b.strides[0] == 1};
}

Weight quantized_weight(const KernelRequest& request) {
  const std::vector<Operand>& inputs = request.inputs;
  const char* pairs = request.attribute(bits_key) == 8     ? "none"
                      : request.attribute(attr::axis) == 1 ? "in_row"
                                                           : "in_column";
  const std::string type = fmt::format("QuantizedMatrix<{}, Pairs::{}, {}, {}>", inputs[1].dtype, pairs,
                                       inputs[2].dtype, inputs[3].dtype);
  const Fields fields(matrix_fields(request, 1), matrix_fields(request, 2), matrix_fields(request, 3),
                      divisor(std::min<std::int64_t>(request.attribute(attr::block_size), INT32_MAX)));
  if (!request.attribute(is_across_key)) return {type, fields, inputs[1].strides[1] == 1};
  return {fmt::format("Transposed<{}>", type), fields, inputs[1].strides[0] == 1, false};
}

}  // namespace

Prepared prepare_own_product(KernelRequest& request) {
  const bool is_quantized = &request.op() == &quantized_matmul_op();
  if (!is_quantized && &request.op() != &half_matmul_op() && request.op().id != op::matmul)
    return std::nullopt;
  Operand& a = request.inputs[0];
  const Operand& b = request.inputs[1];
  const Operand& y = request.outputs[0];
  if (!is_floating(y.dtype) || b.sizes.size() != 2) return std::nullopt;

  // Either the first axis of the rows is bounded, or the depth.
  const std::size_t last = a.sizes.size() - 1;
  const bool has_bounded_depth = !b.bounded.empty();
  if (has_bounded_depth ? b.bounded[0].axis != 0 || !y.bounded.empty()
                        : !a.bounded.empty() && (a.bounded[0].axis != 0 || last == 0))
    return std::nullopt;
  const Count depth{a.sizes[last], BoundedSize::of(b)};
  const Count rows{a.count() / depth.most, BoundedSize::of(y)};
  const std::int64_t columns = y.sizes.back();
  const Weight weight = is_quantized ? quantized_weight(request) : plain_weight(b);
  const bool is_thin = rows.most <= max_thin_rows && weight.has_runs && !has_bounded_depth;
  if ((!is_thin && !request.has_bounded_sizes()) || std::max(depth.most, columns) > INT32_MAX)
    return std::nullopt;

  if (last != 1) a.require_contiguous();
  const Fields operands(Pointer::input(0), last == 1 ? a.strides[0] : depth.most, a.strides[last],
                        weight.fields, Pointer::output());
  Gpu& gpu = Gpu::of(request);
  if (!is_thin) {
    const std::int64_t column_blocks = ceil_div(columns, product_tile);
    return kernel_of({{gpu, fmt::format("TiledProduct<{}, {}>", y.dtype, weight.type),
                       Fields(rows, columns, depth, divisor(column_blocks),
                              std::int64_t{weight.is_depth_adjacent}, operands),
                       ceil_div(rows.most, product_tile) * column_blocks}});
  }
  const std::int64_t band = rows.most == 1 ? 1 : 4;
  const LaneGroups lane_groups =
      LaneGroups::of(columns, ceil_div(depth.most, depth_run), weight.is_depth_adjacent);
  const std::int64_t column_blocks = lane_groups.blocks_for(columns);
  return kernel_of({{gpu, fmt::format("ThinProduct<{}, {}, {}>", y.dtype, weight.type, band),
                     Fields(rows, columns, depth.most, divisor(column_blocks), lane_groups, operands),
                     ceil_div(rows.most, band) * column_blocks}});
}

}  // namespace engine::cuda
