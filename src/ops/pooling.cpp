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

/// `pool(window, plane, position)` computes one element.
template <class T, class Pool>
Kernel pool_kernel(const KernelRequest& request, Pool pool) {
  const std::int64_t planes = request.inputs[0].sizes[0] * request.inputs[0].sizes[1];
  return {[=, window = Window(request)](const KernelArgs& args) {
    T* out = args.output<T>();
    for (std::int64_t plane = 0; plane < planes; ++plane) {
      for (std::int64_t position = 0; position < window.positions; ++position) {
        *out++ = convert<T>(pool(window, args.input<T>(0) + plane * window.inputs, position));
      }
    }
  }};
}

Kernel max_pool_kernel(KernelRequest& request) {
  return dispatch(request.inputs[0].dtype, [&]<class T>() {
    return pool_kernel<T>(request, [](const Window& window, const T* plane, std::int64_t position) {
      Computed<T> peak = lowest_value<Computed<T>>;
      window.for_each_tap(position, [&](std::int64_t, std::int64_t offset) {
        peak = larger<Computed<T>>(peak, plane[offset]);
      });
      return peak;
    });
  });
}

Kernel avg_pool_kernel(KernelRequest& request) {
  const bool count_padding = request.attribute(attr::count_padding);
  return dispatch_floating(request.inputs[0].dtype, [&]<class T>() {
    return pool_kernel<T>(
        request, [count_padding](const Window& window, const T* plane, std::int64_t position) {
          double total = 0;
          std::int64_t inside = 0;
          window.for_each_tap(position, [&](std::int64_t, std::int64_t offset) {
            total += convert<double>(plane[offset]);
            ++inside;
          });
          return total / static_cast<double>(count_padding ? window.padded_taps(position) : inside);
        });
  });
}

/// The offset of the window's first largest element or first NaN; nothing if it holds only padding.
template <class T>
std::optional<std::int64_t> winner(const Window& window, const T* plane, std::int64_t position) {
  std::optional<std::int64_t> best;
  window.for_each_tap(position, [&](std::int64_t, std::int64_t offset) {
    const Computed<T> value = plane[offset];
    if (!best || (!is_nan_value<Computed<T>>(plane[*best]) && (is_nan_value(value) || value > plane[*best])))
      best = offset;
  });
  return best;
}

/// `visit(window, plane, position, at)` adds to an output that starts as zeros; `at` counts all positions.
template <class Visit>
Kernel spreading_kernel(const KernelRequest& request, Visit visit) {
  const Operand& output = request.outputs[0];
  return {[=, window = Window(request), planes = output.sizes[0] * output.sizes[1], count = output.count(),
           dtype = output.dtype](const KernelArgs& args) {
    dispatch_floating(dtype, [&]<class T>() {
      std::fill_n(args.output<T>(), count, T());
      for (std::int64_t at = 0; at < planes * window.positions; ++at)
        visit(args, args.output<T>(), window, at / window.positions * window.inputs, at);
    });
  }};
}

template <class T>
void add_to(T& sum, double term) {
  sum = convert<T>(convert<double>(sum) + term);
}

Kernel max_pool_gradient_kernel(KernelRequest& request) {
  return spreading_kernel(request, []<class T>(const KernelArgs& args, T* out, const Window& window,
                                               std::int64_t plane, std::int64_t at) {
    if (const auto best = winner(window, args.input<T>(0) + plane, at % window.positions))
      add_to(out[plane + *best], args.input<T>(1)[at]);
  });
}

Kernel max_pool_select_kernel(KernelRequest& request) {
  return spreading_kernel(request, []<class T>(const KernelArgs& args, T* out, const Window& window,
                                               std::int64_t plane, std::int64_t at) {
    if (const auto best = winner(window, args.input<T>(0) + plane, at % window.positions))
      out[at] = args.input<T>(1)[plane + *best];
  });
}

Kernel avg_pool_gradient_kernel(KernelRequest& request) {
  return spreading_kernel(request, [count_padding = request.attribute(attr::count_padding)]<class T>(
                                       const KernelArgs& args, T* out, const Window& window,
                                       std::int64_t plane, std::int64_t at) {
    const std::int64_t position = at % window.positions;
    std::int64_t inside = 0;
    window.for_each_tap(position, [&](std::int64_t, std::int64_t) { ++inside; });
    const double share = convert<double>(args.input<T>(0)[at]) /
                         static_cast<double>(count_padding ? window.padded_taps(position) : inside);
    window.for_each_tap(position,
                        [&](std::int64_t, std::int64_t offset) { add_to(out[plane + offset], share); });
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
