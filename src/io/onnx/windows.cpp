// Convolution and pooling.
#include "io/onnx/windows.hpp"

#include "ops/formulas.hpp"
#include "ops/window.hpp"

namespace engine::detail::onnx {
namespace {

std::string_view auto_pad(Call& call) {
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

template <class Options>
Options window_options(Call& call) {
  Options options;
  options.strides = call.integers("strides", {1});
  options.dilations = call.integers("dilations", {1});
  const Ints pads = call.integers("pads", {0});
  const std::string_view mode = auto_pad(call);
  if (mode == "NOTSET") options.pads = pads;
  if (mode.starts_with("SAME")) options.pad_mode = mode == "SAME_UPPER" ? PadMode::same : PadMode::same_lower;
  return options;
}

Ints per_axis(Call& call, std::string_view name, std::size_t count, std::int64_t otherwise) {
  Ints list = call.integers(name, Ints(count, otherwise));
  if (list.size() != count) fail("expected {} {}, got {}", count, name, list);
  return list;
}

Tensor convert_conv(Call& call) {
  ConvOptions options = conv_options(call);
  options.bias = call.optional_input(2);
  return conv(call[0], call[1], options);
}

Tensor convert_conv_transpose(Call& call) {
  call.ignore({"kernel_shape"});
  const Tensor& x = call[0];
  require_rank(x, 3, max_rank);
  require_rank(call[1], x.rank(), x.rank());
  const std::size_t axes = x.rank() - 2;
  const Geometry geometry(call, axes);
  const Ints extra = per_axis(call, "output_padding", axes, 0);
  const Ints wanted = call.integers("output_shape", {});
  const std::string_view mode = auto_pad(call);
  if (!wanted.empty() && wanted.size() < axes) fail("the output shape {} has too few axes", wanted);

  // What is cut from the ends of the whole result; a negative amount adds zeros.
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  bool fits_operator = true;
  for (std::size_t i = 0; i < axes; ++i) {
    const Dim whole = (x.shape()[2 + i] - 1) * geometry.strides[i] +
                      (call[1].shape()[2 + i] - 1) * geometry.dilations[i] + 1;
    before[2 + i] = geometry.pads[i];
    after[2 + i] = Dim(geometry.pads[axes + i]) - extra[i];
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const Dim cut = whole - (wanted.empty() ? x.shape()[2 + i] * geometry.strides[i]
                                              : wanted[wanted.size() - axes + i]);
      before[2 + i] = max(cut + extra[i] + (mode == "SAME_UPPER" ? 0 : 1), 0) / 2;
      after[2 + i] = cut - before[2 + i];
    }
    fits_operator = fits_operator && before[2 + i].is_static() && after[2 + i].is_static() &&
                    after[2 + i].value() > -geometry.strides[i];
  }
  ConvOptions options{
      .strides = geometry.strides, .dilations = geometry.dilations, .groups = call.integer("group", 1)};
  if (fits_operator) {
    options.bias = call.optional_input(2);
    options.pads = spatial(before).sizes();
    Ints added;
    for (const std::int64_t cut : spatial(after).sizes()) {
      options.pads.push_back(std::max<std::int64_t>(cut, 0));
      added.push_back(std::max<std::int64_t>(-cut, 0));
    }
    return conv_transpose(x, call[1], options, added);
  }
  for (Shape* amounts : {&before, &after}) std::ranges::transform(*amounts, amounts->begin(), std::negate());
  const Tensor y = pad_or_crop(conv_transpose(x, call[1], options), before, after);
  return call.has_input(2) ? y + aligned_at(call[2], y, 1) : y;
}

Tensors convert_causal_conv(Call& call) {
  const Tensor& x = call[0];
  require_rank(x, 3, 3);
  const std::int64_t dilation = call.integer("dilation", 1);
  const Dim history = (call[1].dim(2) - 1) * dilation;
  const Tensor all =
      concat({call.has_input(3) ? call[3] : zeros({x.dim(0), x.dim(1), history}, x.dtype()), x}, 2);
  const bool is_gated = call.choice("activation", {"none", "silu", "swish"}) != "none";
  // One position more, since a convolution needs at least one.
  const Tensor y = slice(conv(widened(all), widened(call[1]),
                              {.bias = call.optional_input(2),
                               .pads = {0, 1},
                               .dilations = {dilation},
                               .groups = call[1].dim(0).value()}),
                         2, 0, -1);
  return {cast(is_gated ? silu(y) : y, x.dtype()), slice(all, 2, x.dim(2))};
}

/// A pool's window may be larger than the input, since ONNX rounds the number of steps towards zero.
Attributes pool_attributes(Call& call) {
  const auto options = window_options<PoolOptions>(call);
  Attributes attributes =
      window_attributes(options.strides, options.pads, options.dilations, options.pad_mode);
  attributes.set(attr::kernel, Ints(call.required("kernel_shape").integers));
  attributes.set(attr::ceil_mode, call.flag("ceil_mode"));
  attributes.set(attr::may_overhang, true);
  return attributes;
}

Tensors convert_max_pool(Call& call) {
  const Tensor& x = call[0];
  const Attributes attributes = pool_attributes(call);
  const bool is_column_major = call.flag("storage_order");
  Tensors outputs{apply_one(builtin(op::max_pool), {x}, attributes)};
  if (!call.wants_output(1)) return outputs;

  Ints order = axes_from(0, x);
  if (is_column_major) std::reverse(order.begin() + 2, order.end());
  const Tensor positions =
      transpose(reshape(arange(x.shape().count(), DType::float64), transpose(x, order).shape()), order);
  outputs.push_back(
      cast(apply_one(builtin(op::max_pool_select), {cast(x, DType::float64), positions}, attributes),
           DType::int64));
  return outputs;
}

Tensor convert_average_pool(Call& call) {
  Attributes attributes = pool_attributes(call);
  attributes.set(attr::count_padding, call.flag("count_include_pad"));
  return apply_one(builtin(op::avg_pool), {call[0]}, attributes);
}

Tensor convert_lp_pool(Call& call) {
  const Attributes attributes = pool_attributes(call);
  const Ints& kernel = attributes.get(attr::kernel);
  const auto p = static_cast<double>(call.integer("p", 2));
  const Tensor powers = pow(abs(widened(call[0])), p);
  // A window's sum is a convolution with ones. The last ones may reach beyond the padding.
  const Shape shape = apply_one(builtin(op::avg_pool), {powers}, attributes).shape();
  const Tensor planes = reshape(powers, with_spatial(shape[0] * shape[1], 1, spatial(powers.shape())));
  ConvOptions options = conv_options(call);
  if (options.pad_mode == PadMode::pad) {
    const Geometry geometry(call, kernel.size());
    options.pads = geometry.pads;
    for (std::size_t i = 0; i < kernel.size(); ++i)
      options.pads[kernel.size() + i] += geometry.strides[i] - 1;
  }
  Tensor sums = conv(planes, ones(with_spatial(1, 1, kernel), powers.dtype()), options);
  for (std::int64_t axis = 2; axis < std::ssize(shape); ++axis) sums = slice(sums, axis, 0, shape[axis]);
  return cast(norm_from_powers(reshape(sums, shape), p), call[0].dtype());
}

Converter global_pool(Tensor (*reduce)(const Located<Tensor>&, const Ints&, bool)) {
  return [reduce](Call& call) {
    return call[0].rank() > 2 ? reduce(call[0], axes_from(2, call[0]), true) : call[0];
  };
}

Tensor convert_global_lp_pool(Call& call) {
  require_rank(call[0], 3, max_rank);
  const auto p = static_cast<double>(call.integer("p", 2));
  return cast(norm_from_powers(sum(pow(abs(widened(call[0])), p), axes_from(2, call[0]), true), p),
              call[0].dtype());
}

Tensor convert_max_unpool(Call& call) {
  const Tensor& x = call[0];
  const Ints kernel = call.required("kernel_shape").integers;
  require_rank(x, kernel.size() + 2, kernel.size() + 2);
  const Geometry geometry(call, kernel.size());
  Shape shape = x.shape();
  for (std::size_t i = 0; i < kernel.size(); ++i)
    shape[2 + i] = (shape[2 + i] - 1) * geometry.strides[i] + kernel[i] - geometry.pads[i] -
                   geometry.pads[kernel.size() + i];
  if (call.has_input(2)) {
    call.note_changed_meaning("which shape the indices count in, given an output_shape");
    shape = call.sizes(2);
  }
  return reshape(scatter_elements(zeros({shape.count()}, x.dtype()), flatten(call[1]), flatten(x)), shape);
}

Tensor convert_col2im(Call& call) {
  const Tensor& x = call[0];
  require_rank(x, 3, 3);
  const Shape image = call.sizes(1);
  const Shape kernel = call.sizes(2);
  if (kernel.size() != image.size() || image.empty())
    fail("the image {} and the block {} do not fit", image, kernel);
  const Geometry geometry(call, image.size());
  const Attributes attributes =
      window_attributes(geometry.strides, geometry.pads, geometry.dilations, PadMode::pad);
  const Tensors sources =
      geometry.sources(kernel, spatial(window_output(with_spatial(1, 1, image), 1, kernel, attributes)));
  Tensor pixels = as_scalar(0);
  Tensor is_inside = Tensor::scalar(true);
  for (std::size_t i = 0; i < image.size(); ++i) {
    pixels = pixels * as_scalar(image[i]) + sources[i];
    is_inside = logical_and(is_inside, logical_and(sources[i] >= 0, sources[i] < as_scalar(image[i])));
  }
  // The padding goes to one spare pixel.
  const Dim channels = x.dim(1) / kernel.count();
  const Dim planes = x.dim(0) * channels;
  const Tensor sums =
      apply_one(builtin(op::scatter_add),
                {reshape(x, {planes, kernel.count(), x.dim(2)}), where(is_inside, pixels, -1)},
                {attr::axis(1), attr::shape(Shape{planes, image.count() + 1})});
  return reshape(slice(sums, 1, 0, -1), with_spatial(x.dim(0), channels, image));
}

}  // namespace

ConvOptions conv_options(Call& call) {
  call.ignore({"kernel_shape"});  // the weight has it
  auto options = window_options<ConvOptions>(call);
  options.groups = call.integer("group", 1);
  return options;
}

Geometry::Geometry(Call& call, std::size_t axes)
    : strides(per_axis(call, "strides", axes, 1)),
      dilations(per_axis(call, "dilations", axes, 1)),
      pads(per_axis(call, "pads", 2 * axes, 0)) {
  for (const Ints* list : {&strides, &dilations, &pads}) {
    if (std::ranges::any_of(*list, [](std::int64_t value) { return value < 0 || value > INT32_MAX; }))
      fail("the strides, dilations or pads {} are out of range", *list);
  }
}

Tensors Geometry::sources(const Shape& kernel, const Shape& output) const {
  const auto coordinates = [](const Shape& shape, std::size_t axis) {
    const Shape along = with_axis(Shape(shape.size(), 1), static_cast<std::int64_t>(axis), {shape[axis]});
    return flatten(broadcast_to(reshape(arange(shape[axis]), along), shape));
  };
  Tensors all;
  for (std::size_t i = 0; i < strides.size(); ++i)
    all.push_back(unsqueeze(coordinates(kernel, i) * dilations[i], {1}) +
                  coordinates(output, i) * strides[i] - pads[i]);
  return all;
}

Converters window_converters() {
  return {
      {"AveragePool", convert_average_pool},
      {"CausalConvWithState", convert_causal_conv},
      {"Col2Im", convert_col2im},
      {"Conv", convert_conv},
      {"ConvTranspose", convert_conv_transpose},
      {"GlobalAveragePool", global_pool(mean)},
      {"GlobalLpPool", convert_global_lp_pool},
      {"GlobalMaxPool", global_pool(amax)},
      {"LpPool", convert_lp_pool},
      {"MaxPool", convert_max_pool},
      {"MaxUnpool", convert_max_unpool},
  };
}

}  // namespace engine::detail::onnx
