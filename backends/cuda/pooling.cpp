#include "cuda/kernels.hpp"
#include "ops/layout.hpp"
#include "ops/window.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

constexpr std::size_t window_axes = 3;

/// The input-shaped and the pooled side of a request, whose operands all have one order of axes.
struct Pooling {
  KernelCall call(const Operand& result, const std::string& body, const Fields& fields) const {
    const std::size_t rank = result.sizes.size();
    const auto plane_strides = [&](const Operand& operand) {
      Ints strides(rank, 0);
      std::copy_n(operand.strides.begin(), 2, strides.begin());
      return strides;
    };
    std::vector<Ints> strides{plane_strides(whole), plane_strides(pooled)};
    Fields geometry;
    for (std::size_t from_end = window_axes; from_end > 0; --from_end) {
      const bool exists = from_end <= window.axes.size();
      const std::size_t at = rank - from_end;
      const WindowAxis axis = exists ? window.axes[at - 2] : WindowAxis();
      geometry.add(Fields(divisor(axis.stride), axis.input, axis.output, axis.kernel, axis.dilation,
                          axis.pad_before, axis.pad_after, exists ? whole.strides[at] : 0,
                          exists ? pooled.strides[at] : 0));
      strides.emplace_back(rank, 0);  // of the coordinate
      if (exists) strides.back()[at] = 1;
    }
    strides.push_back(result.strides);
    const Space space(result.sizes, strides);
    return {gpu, fmt::format("Pool<{}, {}>", body, space.type()), Fields(space, geometry, fields),
            blocks_for(space.count())};
  }

  Gpu& gpu;
  Window window;
  const Operand& whole;
  const Operand& pooled;
};

}  // namespace

Prepared prepare_pooling(KernelRequest& request) {
  const op::Id id = request.op().id;
  const Operand& x = request.inputs[0];
  const Operand& y = request.outputs[0];
  if (x.sizes.size() > 2 + window_axes) return std::nullopt;
  const bool is_channels_last = x.sizes[1] > 1 && x.strides[1] == 1;
  const Ints order = order_with_last(x.sizes.size(), is_channels_last ? Ints{1} : Ints());
  for (Operand& input : request.inputs) input.require_order(order);
  request.outputs[0].require_order(order);
  if (Prepared kernel = prepare_library_pooling(request)) return kernel;

  const Pooling pooling{
      Gpu::of(request), Window(request), id == op::avg_pool_gradient ? y : x,
      id == op::max_pool_gradient || id == op::avg_pool_gradient ? request.inputs.back() : y};
  const Pointer first = Pointer::input(0);
  const Pointer last = Pointer::input(request.inputs.size() - 1);
  if (id == op::avg_pool || id == op::avg_pool_gradient) {
    const std::string body = fmt::format("{}<{}, {}>", id == op::avg_pool ? "Average" : "Spread", x.dtype,
                                         request.attribute(attr::count_padding));
    return kernel_of({pooling.call(y, body, Fields(first, Pointer::output()))});
  }
  if (id != op::max_pool_gradient) {
    return kernel_of({pooling.call(y, fmt::format("AtWinner<{}, {}>", x.dtype, id == op::max_pool),
                                   Fields(first, last, Pointer::output()))});
  }
  return kernel_of(in_turn({pooling.call(pooling.pooled, fmt::format("FindWinners<{}>", x.dtype),
                                         Fields(first, Pointer::scratch())),
                            pooling.call(y, fmt::format("ToWinners<{}>", x.dtype),
                                         Fields(Pointer::scratch(), last, Pointer::output()))}),
                   pooling.pooled.count() * size_of(DType::int64));
}

}  // namespace engine::cuda
