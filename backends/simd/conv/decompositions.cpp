// The windows that run best as other windows: those over three or more axes, those whose taps mostly meet the
// padding, depthwise ones with several filters for each channel, and those with large groups.
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/window.hpp"
#include "simd/conv/patches.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

using Axes = std::span<const WindowAxis>;

/// `attributes` for a window over just these axes.
Attributes along(Attributes attributes, Axes axes) {
  Ints strides, dilations, pads, kernel;  // NOLINT(readability-isolate-declaration)
  for (const WindowAxis& axis : axes) {
    pads.insert(strides.size(), axis.pad_before);
    pads.push_back(axis.pad_after);
    strides.push_back(axis.stride);
    dilations.push_back(axis.dilation);
    kernel.push_back(axis.kernel);
  }
  if (attributes.has(attr::kernel)) attributes.set(attr::kernel, kernel);
  if (attributes.has(attr::ceil_mode) && attributes.get(attr::pad_mode).starts_with("same"))
    attributes.set(attr::ceil_mode, false);
  for (const auto& [name, value] : window_attributes(strides, pads, dilations, PadMode::pad))
    attributes.set(name, value);
  return attributes;
}

Window window_of(const Shape& x, const Shape& weight, const Attributes& attributes) {
  return {x.sizes(), spatial(weight).sizes(), attributes};
}

// ---- A volume as images

/// From [batch, channels, depth, ...] to [batch * depth, channels, ...].
Tensor as_images(const Tensor& x) {
  return reshape(swap_axes(x, 1, 2),
                 with_spatial(x.dim(0) * x.dim(2), x.dim(1), {x.shape().begin() + 3, x.shape().end()}));
}

Tensor as_volumes(const Tensor& images, const Dim& batch) {
  return swap_axes(reshape(images, with_front(batch, with_spatial(images.dim(0) / batch, images.dim(1),
                                                                  spatial(images.shape())))),
                   1, 2);
}

/// The taps along the depth become further channels of each group. Depthwise, they are added up instead.
Tensors convolve_as_images(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& weight = inputs[1];
  const Window window = window_of(inputs[0].shape(), weight.shape(), attributes);
  const WindowAxis& depth = window.axes[0];
  const auto convolve = [&](const Tensor& x, const Tensor& filters) {
    return apply_one(builtin(op::conv), {x, filters}, along(attributes, Axes(window.axes).subspan(1)));
  };
  Tensor x = inputs[0];
  Shape before(x.rank(), 0);
  Shape after = before;
  std::tie(before[2], after[2]) = std::pair(depth.pad_before, depth.pad_after);
  if (depth.pad_before + depth.pad_after > 0) x = pad(x, before, after);
  const auto under_tap = [&](std::int64_t tap) {
    const std::int64_t first = tap * depth.dilation;
    return slice(x, 2, first, first + (depth.output - 1) * depth.stride + 1, depth.stride);
  };

  const auto groups = attributes.get(attr::groups);
  if (depth.kernel == 1 || (groups > 1 && weight.dim(1) == 1)) {
    Tensor y = convolve(as_images(under_tap(0)), select(weight, 2, 0));
    for (std::int64_t tap = 1; tap < depth.kernel; ++tap)
      y = y + convolve(as_images(under_tap(tap)), select(weight, 2, tap));
    return {as_volumes(y, x.dim(0))};
  }
  Tensors parts;
  for (std::int64_t tap = 0; tap < depth.kernel; ++tap) {
    const Tensor part = under_tap(tap);
    parts.push_back(
        reshape(part, with_front(x.dim(0), with_spatial(groups, weight.dim(1), spatial(part.shape())))));
  }
  const Dim channels = depth.kernel * weight.dim(1);
  const Tensor stacked =
      reshape(concat(parts, 2), with_spatial(x.dim(0), groups * channels, spatial(under_tap(0).shape())));
  const Tensor filters =
      reshape(swap_axes(weight, 1, 2),
              with_spatial(weight.dim(0), channels, {weight.shape().begin() + 3, weight.shape().end()}));
  return {as_volumes(convolve(as_images(stacked), filters), x.dim(0))};
}

/// A window that spans only the depth sees each image as one line of pixels.
Tensors convolve_along_depth(const Tensors& inputs, const Attributes& attributes) {
  const Window window = window_of(inputs[0].shape(), inputs[1].shape(), attributes);
  Shape shape = inputs[0].shape();
  std::tie(shape[1], shape[2]) = std::pair(inputs[1].dim(0), window.axes[0].output);
  return {reshape(apply_one(builtin(op::conv), {flatten(inputs[0], 3), flatten(inputs[1], 3)},
                            along(attributes, std::array{window.axes[0], WindowAxis()})),
                  shape)};
}

/// Each image is pooled, and then the depth, with an image's positions as one axis.
template <op::Id Pool>
Tensors pool_as_images(const Tensors& inputs, const Attributes& attributes) {
  const Tensor& x = inputs[0];
  const Window window(x.shape().sizes(), attributes.get(attr::kernel), attributes);
  const Tensor pooled = as_volumes(
      apply_one(builtin(Pool), {as_images(x)}, along(attributes, Axes(window.axes).subspan(1))), x.dim(0));
  Shape shape = pooled.shape();
  shape[2] = window.axes[0].output;
  return {reshape(apply_one(builtin(Pool), {flatten(pooled, 3)},
                            along(attributes, std::array{window.axes[0], WindowAxis()})),
                  shape)};
}

// ---- Taps and filters

/// How many taps at each end of the axis meet only padding.
std::pair<std::int64_t, std::int64_t> idle_taps(const WindowAxis& axis) {
  const std::int64_t before = std::min(Taps(axis, axis.output - 1).begin, axis.pad_before / axis.dilation);
  const std::int64_t after = std::min(axis.kernel - Taps(axis, 0).end, axis.pad_after / axis.dilation);
  // Without a dilation it would save little, and lose the kernels for the usual widths.
  return axis.dilation > 1 && before + after < axis.kernel ? std::pair(before, after)
                                                           : std::pair<std::int64_t, std::int64_t>();
}

Tensors convolve_without_idle_taps(const Tensors& inputs, const Attributes& attributes) {
  Tensor weight = inputs[1];
  Window window = window_of(inputs[0].shape(), weight.shape(), attributes);
  for (std::int64_t i = 2; WindowAxis & axis : window.axes) {
    const auto [before, after] = idle_taps(axis);
    weight = slice(weight, i++, before, axis.kernel - after);
    axis.pad_before -= before * axis.dilation;
    axis.pad_after -= after * axis.dilation;
  }
  return {apply_one(builtin(op::conv), {inputs[0], weight}, along(attributes, window.axes))};
}

bool is_mostly_padding(const Window& window) {
  double useful = 1;
  for (const WindowAxis& axis : window.axes) {
    if (axis.stride != 1 || axis.kernel > 5 || (axis.kernel > 1 && axis.dilation == 1)) return false;
    std::int64_t met = 0;
    for (std::int64_t tap = 0; tap < axis.kernel; ++tap)
      met += outputs_under(axis, tap).second - outputs_under(axis, tap).first;
    useful *= static_cast<double>(met) / static_cast<double>(axis.kernel * axis.output);
  }
  return useful > 0 && useful < 0.7 &&
         std::ranges::any_of(window.axes, [](const WindowAxis& axis) { return axis.kernel > 1; });
}

/// Each tap is a pointwise convolution of just the pixels that it meets.
Tensors convolve_tap_by_tap(const Tensors& inputs, const Attributes& attributes) {
  const Window window = window_of(inputs[0].shape(), inputs[1].shape(), attributes);
  const std::vector<WindowAxis> pointwise(window.axes.size());
  Tensor total;
  for (std::int64_t number = 0; number < spatial(inputs[1].shape()).count().value(); ++number) {
    Tensors part = inputs;
    Shape before(inputs[0].rank(), 0);
    Shape after = before;
    for (std::int64_t i = 2, rest = number; const WindowAxis& axis : window.axes) {
      const std::int64_t tap = std::exchange(rest, rest / axis.kernel) % axis.kernel;
      const auto [begin, end] = outputs_under(axis, tap);
      part = {slice(part[0], i, axis.source(begin, tap), axis.source(end, tap)),
              slice(part[1], i, tap, tap + 1)};
      std::tie(before[i], after[i]) = std::pair(begin, axis.output - end);
      ++i;
    }
    if (part[0].shape().count() == 0) continue;
    const Tensor y =
        pad(apply_one(builtin(op::conv), {part[0], part[1]}, along(attributes, pointwise)), before, after);
    total = total.defined() ? total + y : y;
  }
  return {total};
}

Tensors convolve_repeated_channels(const Tensors& inputs, const Attributes& attributes) {
  const Tensor x = move_axis(inputs[0], 1, -1);
  const Dim& filters = inputs[1].dim(0);
  Shape copies = x.shape();
  copies.push_back(filters / x.dim(-1));
  Attributes depthwise = attributes;
  depthwise.set(attr::groups, filters.value());
  return {apply_one(builtin(op::conv),
                    {move_axis(flatten(broadcast_to(unsqueeze(x, {-1}), copies), -2), -1, 1), inputs[1]},
                    depthwise)};
}

/// Alone, each group can use Winograd. It reads and writes its channels where they lie.
Tensors convolve_group_by_group(const Tensors& inputs, const Attributes& attributes) {
  const auto groups = static_cast<std::size_t>(attributes.get(attr::groups));
  const Tensors images = split(inputs[0], 1, Shape(groups, inputs[1].dim(1)));
  Tensors parts = split(inputs[1], 0, Shape(groups, inputs[1].dim(0) / groups));
  Attributes alone = attributes;
  alone.set(attr::groups, 1);
  for (std::size_t i = 0; i < groups; ++i)
    parts[i] = apply_one(builtin(op::conv), {images[i], parts[i]}, alone);
  return {concat(parts, 1)};
}

bool is_pointwise(const WindowAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.output == axis.input;
}

/// One product whose depth is all the pixels, where the general kernel would take them line by line.
Tensors pointwise_weight_gradient(const Tensors& inputs, const Attributes& attributes) {
  const auto as_rows = [](const Tensor& x) {
    return reshape(move_axis(x, 1, -1), {x.dim(0) * spatial(x.shape()).count(), x.dim(1)});
  };
  const Tensor x = as_rows(inputs[0]);
  const Tensor dy = as_rows(inputs[1]);
  // Few columns would leave the tiles' lanes idle.
  const bool turns = x.dim(1).value() < std::min<std::int64_t>(dy.dim(1).value(), 64);
  const Tensor gradient =
      turns ? transpose(matmul(x, dy, {.transpose_a = true})) : matmul(dy, x, {.transpose_a = true});
  return {reshape(gradient, with_spatial(dy.dim(1), x.dim(1), attributes.get(attr::kernel)))};
}

}  // namespace

Decomposition window_parts(const Op& op, const OpCall& call) {
  if (op.id == op::conv_weight_gradient && call.dtype() == DType::float32 &&
      call.attribute(attr::groups) == 1 &&
      std::ranges::all_of(Window(call.shape().sizes(), call.attribute(attr::kernel), call.attributes).axes,
                          is_pointwise))
    return pointwise_weight_gradient;
  if ((op.id != op::conv && op.id != op::max_pool && op.id != op::avg_pool) || !is_floating(call.dtype()) ||
      call.dtype() == DType::float64 ||
      std::ranges::any_of(call.inputs, [](const TensorType& input) { return input.shape.count() == 0; }))
    return nullptr;
  const bool is_volume = call.shape().size() > 4;
  if (op.id != op::conv)
    return !is_volume              ? nullptr
           : op.id == op::max_pool ? pool_as_images<op::max_pool>
                                   : pool_as_images<op::avg_pool>;
  const Shape& weight = call.shape(1);
  const Window window = window_of(call.shape(), weight, call.attributes);
  if (window.positions == 0) return nullptr;
  if (is_volume)
    return std::ranges::all_of(Axes(window.axes).subspan(1), is_pointwise) ? convolve_along_depth
                                                                           : convolve_as_images;
  if (std::ranges::any_of(window.axes, [](const WindowAxis& axis) {
        return idle_taps(axis).first + idle_taps(axis).second > 0;
      }))
    return convolve_without_idle_taps;
  if (call.dtype() == DType::float32 && weight[1].value() >= 32 && is_mostly_padding(window))
    return convolve_tap_by_tap;
  const std::int64_t groups = call.attribute(attr::groups);
  const std::int64_t multiplier = weight[0].value() / groups;
  if (groups > 1 && groups <= 16 && call.dtype() == DType::float32 && window.axes.size() == 2 &&
      std::ranges::all_of(window.axes, [](const WindowAxis& axis) { return suits_winograd(axis); }) &&
      std::min(weight[1].value(), multiplier) >= 32 && window.positions >= 144)
    return convolve_group_by_group;
  return groups > 1 && weight[1] == 1 && multiplier > 1 && multiplier < 8 ? convolve_repeated_channels
                                                                          : nullptr;
}

}  // namespace engine::simd
