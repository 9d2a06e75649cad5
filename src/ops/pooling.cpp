#include "ops/families.hpp"
#include "ops/scalar_math.hpp"
#include "ops/window.hpp"

namespace engine {
namespace detail {
namespace {

Shapes pool_shape(const OpCall& call) {
  const Shape& input = call.shape();
  return {
      window_output(input, input.size() > 1 ? input[1] : 0, call.attribute<Ints>("kernel"), call.attributes)};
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
  const bool count_padding = request.attribute<bool>("count_padding");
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

Attributes pool_attributes(const Ints& kernel, const PoolOptions& options) {
  Attributes attributes = window_attributes(options.strides.empty() ? kernel : options.strides, options.pads,
                                            options.dilations, options.pad_mode);
  attributes.set("kernel", kernel);
  attributes.set("ceil_mode", options.ceil_mode);
  return attributes;
}

}  // namespace

Ops pooling_ops() {
  return {
      {.name = "max_pool",
       .summary = "the largest element of each window",
       .attributes = window_attributes({required<Ints>("kernel"), {"ceil_mode", false}}),
       .dtypes = same_dtype<Accepts::any>,
       .shapes = pool_shape,
       .reference = max_pool_kernel},
      {.name = "avg_pool",
       .summary = "the mean of each window",
       .attributes =
           window_attributes({required<Ints>("kernel"), {"ceil_mode", false}, {"count_padding", false}}),
       .dtypes = same_dtype<Accepts::floats>,
       .shapes = pool_shape,
       .reference = avg_pool_kernel},
  };
}

}  // namespace detail

Tensor max_pool(const Tensor& x, const Ints& kernel, const PoolOptions& options) {
  return apply_one(detail::builtin<"max_pool">(), {x}, detail::pool_attributes(kernel, options));
}

Tensor avg_pool(const Tensor& x, const Ints& kernel, const PoolOptions& options, bool count_padding) {
  Attributes attributes = detail::pool_attributes(kernel, options);
  attributes.set("count_padding", count_padding);
  return apply_one(detail::builtin<"avg_pool">(), {x}, std::move(attributes));
}

}  // namespace engine
