#include "core/tensor_detail.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/scalar_math.hpp"
#include "ops/splitting.hpp"
#include "ops/window.hpp"

namespace engine {
namespace detail {
namespace {

Shapes pool_shape(const OpCall& call) {
  const Shape& input = call.shape();
  return {
      window_output(input, input.size() > 1 ? input[1] : 0, call.attribute(attr::kernel), call.attributes)};
}

/// One position of the window on one plane.
struct Placement {
  std::span<const std::int64_t> offsets;  // in the plane, of the taps that fall inside it
  std::int64_t divisor;                   // of an average
  std::int64_t plane;                     // its offset
  std::int64_t at;                        // among all the pooled elements
};

/// Calls `visit<T>(args, placement)` for each. A few planes share the work of finding a position's taps.
template <Accepts Accepted, class Visit>
Kernel placement_kernel(const KernelRequest& request, bool clears_output, Visit visit) {
  const Operand& output = request.outputs[0];
  const Window window(request);
  const Attributes& attributes = request.steps[0].attributes;
  const auto run = [=, planes = output.sizes[0] * output.sizes[1], count = output.count(),
                    dtype = output.dtype,
                    counts_padding = attributes.has(attr::count_padding) &&
                                     attributes.get(attr::count_padding)](const KernelArgs& args) {
    dispatch(dtype, [&]<class T>() {
      if constexpr (accepts(Accepted, dtype_of<T>)) {
        if (clears_output) std::fill_n(args.output<T>(), count, T());
        constexpr std::int64_t together = 8;
        auto* const offsets = static_cast<std::int64_t*>(args.scratch);
        for (std::int64_t first = 0; first < planes; first += together) {
          for (std::int64_t position = 0; position < window.positions; ++position) {
            std::int64_t inside = 0;
            window.for_each_tap(position,
                                [&](std::int64_t, std::int64_t offset) { offsets[inside++] = offset; });
            const std::int64_t divisor = counts_padding ? window.padded_taps(position) : inside;
            for (std::int64_t plane = first; plane < std::min(planes, first + together); ++plane)
              visit.template operator()<T>(args, {std::span(offsets, inside), divisor, plane * window.inputs,
                                                  plane * window.positions + position});
          }
        }
      }
    });
  };
  return {run, std::min(window.taps, window.inputs) * size_of(DType::int64)};
}

Kernel max_pool_kernel(KernelRequest& request) {
  return placement_kernel<Accepts::any>(
      request, false, []<class T>(const KernelArgs& args, const Placement& here) {
        Computed<T> peak = lowest_value<Computed<T>>;
        for (const std::int64_t offset : here.offsets)
          peak = larger<Computed<T>>(peak, args.input<T>(0)[here.plane + offset]);
        args.output<T>()[here.at] = convert<T>(peak);
      });
}

Kernel avg_pool_kernel(KernelRequest& request) {
  return placement_kernel<Accepts::floats>(
      request, false, []<class T>(const KernelArgs& args, const Placement& here) {
        double total = 0;
        for (const std::int64_t offset : here.offsets)
          total += convert<double>(args.input<T>(0)[here.plane + offset]);
        args.output<T>()[here.at] = convert<T>(total / static_cast<double>(here.divisor));
      });
}

/// The offset of the first largest element or the first NaN, in a window that holds more than padding.
template <class T>
std::int64_t winner(const KernelArgs& args, const Placement& here) {
  const T* plane = args.input<T>(0) + here.plane;
  std::int64_t best = here.offsets[0];
  Computed<T> peak = plane[best];
  for (const std::int64_t offset : here.offsets) {
    const Computed<T> value = plane[offset];
    if (is_nan_value(value)) return here.plane + offset;
    best += (offset - best) & -static_cast<std::int64_t>(value > peak);  // a branch would be mispredicted
    peak = std::max(peak, value);
  }
  return here.plane + best;
}

template <class T>
void add_to(T& sum, double term) {
  sum = convert<T>(convert<double>(sum) + term);
}

Kernel max_pool_gradient_kernel(KernelRequest& request) {
  return placement_kernel<Accepts::floats>(
      request, true, []<class T>(const KernelArgs& args, const Placement& here) {
        if (!here.offsets.empty()) add_to(args.output<T>()[winner<T>(args, here)], args.input<T>(1)[here.at]);
      });
}

Kernel max_pool_select_kernel(KernelRequest& request) {
  return placement_kernel<Accepts::floats>(
      request, false, []<class T>(const KernelArgs& args, const Placement& here) {
        args.output<T>()[here.at] = here.offsets.empty() ? T() : args.input<T>(1)[winner<T>(args, here)];
      });
}

Kernel avg_pool_gradient_kernel(KernelRequest& request) {
  return placement_kernel<Accepts::floats>(
      request, true, []<class T>(const KernelArgs& args, const Placement& here) {
        const double share = convert<double>(args.input<T>(0)[here.at]) / static_cast<double>(here.divisor);
        for (const std::int64_t offset : here.offsets) add_to(args.output<T>()[here.plane + offset], share);
      });
}

Shapes max_pool_gradient_shape(const OpCall& call) {
  require_window_output(call.shape(1), pool_shape(call)[0]);
  return same_shape(call);
}

Shapes max_pool_select_shape(const OpCall& call) {
  require_window_output(call.shape(1), call.shape());
  return pool_shape(call);
}

Shapes avg_pool_gradient_shape(const OpCall& call) {
  if (call.shape().size() < 3) fail("the input must be [batch, channels, spatial...]");
  const TensorType pooled{call.dtype(),
                          with_spatial(call.shape()[0], call.shape()[1], call.attribute(attr::sizes))};
  validate(pooled);
  require_window_output(call.shape(), pool_shape({{&pooled, 1}, call.attributes})[0]);
  return {pooled.shape};
}

Tensor to_winners(G g) {
  return apply_one(builtin(op::max_pool_gradient), {cast(g.x(), g.dy().dtype()), g.dy()}, g.attributes);
}
Tensor from_winners(G g) { return apply_one(builtin(op::max_pool_select), {g.x(), g.dy()}, g.attributes); }

Tensor spread_evenly(G g) {
  const Op& op = builtin(op::avg_pool_gradient);
  return apply_one(op, {g.dy()}, attributes_for(op, g.attributes, {attr::sizes(spatial(g.x().shape()))}));
}

Tensor average_again(G g) {
  const Op& op = builtin(op::avg_pool);
  return apply_one(op, {g.dy()}, attributes_for(op, g.attributes));
}

Attributes pool_attributes(const Ints& kernel, const PoolOptions& options) {
  Attributes attributes = window_attributes(options.strides.empty() ? kernel : options.strides, options.pads,
                                            options.dilations, options.pad_mode);
  attributes.set(attr::kernel, kernel);
  attributes.set(attr::ceil_mode, options.ceil_mode);
  return attributes;
}

}  // namespace

Ops pooling_ops() {
  const auto max_attributes = window_attributes(
      {required(attr::kernel), defaulted(attr::ceil_mode, false), defaulted(attr::may_overhang, false)});
  auto avg_attributes = max_attributes;
  avg_attributes.insert(avg_attributes.begin() + 2, defaulted(attr::count_padding, false));
  auto avg_gradient_attributes = avg_attributes;
  avg_gradient_attributes.push_back(required(attr::sizes));
  return {
      {.name = "max_pool",
       .summary = "the largest element of each window",
       .attributes = max_attributes,
       .dtypes = same_dtype<Accepts::any>,
       .shapes = pool_shape,
       .reference = max_pool_kernel,
       .gradient = per_input({to_winners}),
       .batch = batch_as_images<1>,
       .split = split_images},
      {.name = "max_pool_gradient",
       .summary = "zeros, with dy added at the largest element of each window of x",
       .inputs = 2,
       .attributes = max_attributes,
       .kind = OpKind::contraction,
       .dtypes = same_dtype<Accepts::floats>,
       .shapes = max_pool_gradient_shape,
       .reference = max_pool_gradient_kernel,
       .gradient = per_input({nullptr, from_winners}),
       .batch = batch_as_images<2>,
       .split = split_images},
      {.name = "max_pool_select",
       .summary = "the second input at the largest element of each window of the first",
       .inputs = 2,
       .attributes = max_attributes,
       .dtypes = same_dtype<Accepts::floats>,
       .shapes = max_pool_select_shape,
       .reference = max_pool_select_kernel,
       .gradient = per_input({nullptr, to_winners}),
       .batch = batch_as_images<2>,
       .split = split_images},
      {.name = "avg_pool",
       .summary = "the mean of each window",
       .attributes = avg_attributes,
       .dtypes = same_dtype<Accepts::floats>,
       .shapes = pool_shape,
       .reference = avg_pool_kernel,
       .gradient = per_input({spread_evenly}),
       .batch = batch_as_images<1>,
       .split = split_images},
      {.name = "avg_pool_gradient",
       .summary = "spreads each element evenly over its window",
       .attributes = avg_gradient_attributes,
       .dtypes = same_dtype<Accepts::floats>,
       .shapes = avg_pool_gradient_shape,
       .reference = avg_pool_gradient_kernel,
       .gradient = per_input({average_again}),
       .batch = batch_as_images<1>,
       .split = split_images},
  };
}

}  // namespace detail

using namespace detail;

Tensor max_pool(const Located<Tensor>& x, const Ints& kernel, const PoolOptions& options) {
  return apply_one(builtin(op::max_pool), {x}, pool_attributes(kernel, options));
}

Tensor avg_pool(const Located<Tensor>& x, const Ints& kernel, const PoolOptions& options,
                bool count_padding) {
  Attributes attributes = pool_attributes(kernel, options);
  attributes.set(attr::count_padding, count_padding);
  return apply_one(builtin(op::avg_pool), {x}, std::move(attributes));
}

}  // namespace engine
