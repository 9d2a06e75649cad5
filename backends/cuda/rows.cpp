#include "core/integers.hpp"
#include "cuda/kernels.hpp"
#include "ops/layout.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

/// A warp joins its lanes without shared memory or a barrier, which pays for rows up to this length.
constexpr std::int64_t max_warp_length = 1024;

KernelCall rows_call(const KernelRequest& request, std::int64_t length, const std::string& body,
                     const Fields& fields) {
  const Count rows{request.inputs[0].count() / length, BoundedSize::of(request.inputs[0])};
  LaneGroups lane_groups = LaneGroups::of(rows.most, length, true);
  if (length <= max_warp_length) lane_groups.lanes = std::min<std::int64_t>(lane_groups.lanes, warp_size);
  return {Gpu::of(request), fmt::format("Rows<{}>", body), Fields(rows, length, lane_groups, fields),
          lane_groups.blocks_for(rows.most)};
}

/// Whether a bounded axis, if there is one, only says how many rows there are.
bool has_fixed_rows(const KernelRequest& request, std::int64_t row_axis) {
  const Operand& x = request.inputs[0];
  return !request.has_bounded_sizes() ||
         (!x.bounded.empty() && x.bounded[0].axis == 0 && Shape(x.sizes).axis(row_axis) > 0);
}

/// Makes all inputs row-major, and gives the size of the axes from "axis" on.
std::int64_t normalized_length(KernelRequest& request) {
  for (Operand& input : request.inputs) input.require_contiguous();
  const Ints& sizes = request.inputs[0].sizes;
  return product({sizes.begin() + Shape(sizes).axis(request.attribute(attr::axis)), sizes.end()});
}

}  // namespace

Prepared prepare_softmax(KernelRequest& request) {
  if (!has_fixed_rows(request, request.attribute(attr::axis))) return std::nullopt;
  const std::string body =
      fmt::format("Softmax<{}, {}>", request.inputs[0].dtype, request.op().id == op::log_softmax);
  return kernel_of(
      {rows_call(request, require_axis_last(request), body, Fields(Pointer::input(0), Pointer::output()))});
}

Prepared prepare_rms_norm(KernelRequest& request) {
  if (!has_fixed_rows(request, -1)) return std::nullopt;
  Operand& x = request.inputs[0];
  x.require_contiguous();
  return kernel_of(
      {rows_call(request, x.sizes.back(), fmt::format("RmsNorm<{}>", x.dtype),
                 Fields(Pointer::input(0), Pointer::output(), request.attribute(attr::epsilon)))});
}

Prepared prepare_layer_norm(KernelRequest& request) {
  if (!has_fixed_rows(request, request.attribute(attr::axis))) return std::nullopt;
  const std::int64_t length = normalized_length(request);
  const std::vector<Operand>& inputs = request.inputs;
  if (inputs[1].count() != length || inputs[2].count() != length) return std::nullopt;
  return kernel_of(
      {rows_call(request, length,
                 fmt::format("LayerNorm<{}, {}, {}>", inputs[0].dtype, inputs[1].dtype, inputs[2].dtype),
                 Fields(Pointer::input(0), Pointer::input(1), Pointer::input(2), Pointer::output(),
                        request.attribute(attr::epsilon)))});
}

Prepared prepare_layer_norm_gradient(KernelRequest& request) {
  if (!has_fixed_rows(request, request.attribute(attr::axis))) return std::nullopt;
  const std::int64_t length = normalized_length(request);
  if (request.inputs[1].count() != length) return std::nullopt;
  const DType real = request.outputs[0].dtype;
  const DType x = request.inputs[0].dtype;
  const DType dy = request.inputs[2].dtype;
  const std::int64_t rows = request.inputs[0].count() / length;
  const std::int64_t column_bytes = round_up(rows * size_of(real), Gpu::alignment);
  const Pointer means = Pointer::scratch();
  const Pointer scales = means + column_bytes;

  KernelCalls calls{rows_call(
      request, length, fmt::format("LayerNormGradient<{}, {}, {}, {}>", real, x, request.inputs[1].dtype, dy),
      Fields(Pointer::input(0), Pointer::input(1), Pointer::input(2), Pointer::output(0), means, scales,
             request.attribute(attr::epsilon)))};
  const Reduction sums{fmt::format("CentredSums<{0}, {0}, {1}, {2}, true>", real, x, dy),
                       {rows, length},
                       {0},
                       {{scales, real, {1, 0}},
                        {means, real, {1, 0}},
                        {Pointer::input(0), x, {length, 1}},
                        {Pointer::input(2), dy, {length, 1}}},
                       {Pointer::output(2), Pointer::output(1)},
                       BoundedSize::of(request.inputs[0])};
  const std::int64_t partial_bytes = sums.add_calls(Gpu::of(request), calls, scales + column_bytes);
  return kernel_of(calls, 2 * column_bytes + partial_bytes);
}

}  // namespace engine::cuda
