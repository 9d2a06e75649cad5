#include "core/integers.hpp"
#include "cuda/kernels.hpp"
#include "ops/layout.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

/// Enough for the largest GPUs. It is fixed, so that the order of a sum does not depend on the GPU.
constexpr std::int64_t busy_blocks = 1024;
constexpr std::int64_t min_elements_per_lane = 16;
constexpr std::int64_t max_state_bytes = 24;

Kernel kernel_for(KernelRequest& request, const Reduction& reduction) {
  KernelCalls calls;
  const std::int64_t scratch_bytes = reduction.add_calls(Gpu::of(request), calls, Pointer::scratch());
  return kernel_of(calls, scratch_bytes);
}

Strided input_of(const KernelRequest& request, std::size_t i) {
  return {Pointer::input(i), request.inputs[i].dtype, request.inputs[i].strides};
}

Ints all_but_channels(const Operand& x) {
  Ints axes = order_with_last(x.sizes.size(), {});
  axes.erase(1);
  return axes;
}

}  // namespace

std::int64_t Reduction::add_calls(Gpu& gpu, KernelCalls& calls, Pointer scratch) const {
  Ints kept_sizes = sizes;
  Ints reduced_sizes(sizes.size(), 1);
  for (const std::int64_t axis : axes) std::swap(kept_sizes[axis], reduced_sizes[axis]);
  std::vector<Ints> strides;
  for (const Strided& input : inputs) strides.push_back(input.strides);
  const bool reduces_first = std::ranges::count(axes, 0) > 0;
  const Space reduced(reduced_sizes, strides, reduces_first ? bounded : std::nullopt);
  strides.push_back(contiguous_strides(kept_sizes));
  const Space kept(kept_sizes, strides, reduces_first ? std::nullopt : bounded);

  const auto step_in = [&](const Space& space) {
    return std::abs(space.walk.column_stride(inputs.size() - 1));
  };
  const LaneGroups lane_groups =
      LaneGroups::of(kept.count(), reduced.count(), kept.count() == 1 || step_in(reduced) <= step_in(kept));
  const std::int64_t groups = lane_groups.blocks_for(kept.count());
  const std::int64_t parts = std::max<std::int64_t>(
      std::min(busy_blocks / groups, reduced.count() / (lane_groups.lanes * min_elements_per_lane)), 1);

  Fields common(kept, reduced);
  for (const Strided& input : inputs) common.add(input.pointer);
  common.add(Fields(results.front(), results.back(), scratch));
  const std::string type = fmt::format("Reduce<{}, {}, {}>", reducer, kept.type(), reduced.type());
  add_stage(calls, {gpu, type, Fields(common, lane_groups, divisor(parts), std::int64_t{0}), groups * parts});
  if (parts == 1) return 0;
  const LaneGroups joiners = LaneGroups::of(kept.count(), parts, true);
  add_stage(calls, {gpu, type, Fields(common, joiners, divisor(1), parts), joiners.blocks_for(kept.count())});
  return kept.count() * parts * max_state_bytes;
}

Prepared prepare_reduction(KernelRequest& request) {
  const std::map<op::Id, std::string_view> reducers{
      {op::sum, "Sum<{}>"},
      {op::prod, "Product<{}>"},
      {op::mean, "Mean<{}>"},
      {op::sum_of_squares, "SumOfSquares<{}>"},
      {op::amax, "Extreme<{}, true>"},
      {op::amin, "Extreme<{}, false>"},
      {op::argmax, "PositionOfExtreme<{}, true>"},
      {op::argmin, "PositionOfExtreme<{}, false>"},
  };
  Operand& x = request.inputs[0];
  if (!x.bounded.empty()) {
    if (x.bounded[0].axis != 0) return std::nullopt;
    x.require_contiguous();
  }
  const Attributes& attributes = request.steps[0].attributes;
  const Ints named = attributes.has(attr::axes)   ? attributes.get(attr::axes)
                     : attributes.has(attr::axis) ? Ints{attributes.get(attr::axis)}
                                                  : Ints();
  return kernel_for(request, {fmt::format(fmt::runtime(reducers.at(request.op().id)), x.dtype),
                              x.sizes,
                              sorted_axes(x.sizes, named),
                              {input_of(request, 0)},
                              {Pointer::output()},
                              BoundedSize::of(x)});
}

Prepared prepare_moments(KernelRequest& request) {
  const Operand& x = request.inputs[0];
  Ints axes = all_but_channels(x);
  if (request.op().id == op::image_moments) axes.erase(0);
  return kernel_for(request, {fmt::format("Moments<{}>", x.dtype),
                              x.sizes,
                              axes,
                              {input_of(request, 0)},
                              {Pointer::output(0), Pointer::output(1)}});
}

Prepared prepare_channel_sums(KernelRequest& request) {
  const Operand& dy = request.inputs[0];
  Strided mean{Pointer::input(2), request.inputs[2].dtype, Ints(dy.sizes.size(), 0)};
  mean.strides[1] = request.inputs[2].strides[0];
  return kernel_for(request, {fmt::format("CentredSums<{}, {}, {}, {}, false>", request.outputs[0].dtype,
                                          mean.dtype, request.inputs[1].dtype, dy.dtype),
                              dy.sizes,
                              all_but_channels(dy),
                              {mean, input_of(request, 1), input_of(request, 0)},
                              {Pointer::output(0), Pointer::output(1)}});
}

}  // namespace engine::cuda
