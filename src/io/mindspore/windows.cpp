// Convolution and pooling.
#include "core/text.hpp"
#include "engine/ops/convolution.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "io/mindspore/converter.hpp"

namespace engine::detail::mindir {
namespace {

/// Some lists also have entries for the batch and the channels.
Ints per_axis(const Item& list, const Tensor& x) {
  Ints all = list.integers();
  if (all.size() != x.rank() || all.size() < 3) return all;
  if (all[0] != 1 || all[1] != 1) unsupported("a window that moves over the batch or the channels");
  return {all.begin() + 2, all.end()};
}

PadMode pad_mode(const Item& mode) {
  constexpr std::pair<std::string_view, PadMode> modes[] = {
      {"pad", PadMode::pad}, {"same", PadMode::same}, {"valid", PadMode::valid}};
  for (std::int64_t i = 0; i < std::ssize(modes); ++i) {
    if (mode.is<Dim>() ? mode.integer() == i : lower_case(mode.text()) == modes[i].first)
      return modes[i].second;
  }
  if (mode.is<Dim>() || mode.text() != "CALCULATED") unsupported("this pad_mode");
  return PadMode::pad;
}

/// From a pair per axis to all the starts, then all the ends.
Ints starts_then_ends(const Ints& pairs) {
  Ints pads;
  for (const std::size_t side : {0, 1}) {
    for (std::size_t i = side; i < pairs.size(); i += 2) pads.push_back(pairs[i]);
  }
  return pads;
}

template <class Options>
void read_padding(Call& call, const Item& mode, Options& options) {
  const Item pads = call.attribute("pad", call.attribute("pad_list", Dim(0)));
  options.pad_mode = pad_mode(mode);
  if (options.pad_mode == PadMode::pad) options.pads = starts_then_ends(pads.integers());
}

ConvOptions conv_options(Call& call) {
  call.ignore(
      {"kernel_size", "out_channel", "in_channel", "offset_a", "offset_x"});  // the weight tells these
  call.require_channels_first();
  if (call.attribute("mode", Dim(1)).integer() != 1) unsupported("a mode other than cross-correlation");
  ConvOptions options;
  options.strides = per_axis(call.attribute("stride", call.attribute("strides", Dim(1))), call[0]);
  options.dilations = per_axis(call.attribute("dilation", call.attribute("dilations", Dim(1))), call[0]);
  options.groups = call.attribute("group", call.attribute("groups", Dim(1))).integer();
  read_padding(call, call.attribute("pad_mode"), options);
  return options;
}

Item convert_conv(Call& call) { return conv(call[0], call[1], conv_options(call)); }

/// The result is the window of the requested size in the convolution without padding.
Item convert_conv_transpose(Call& call) {
  ConvOptions options = conv_options(call);
  call.ignore({"output_padding"});  // the size includes it
  const Shape wanted = call.option(2, "input_size", call.attribute("input_sizes")).dims();
  if (wanted.size() != call[0].rank()) fail("the result's shape {} does not fit {}", wanted, call[0].type());
  const PadMode mode = std::exchange(options.pad_mode, PadMode::pad);
  const Ints pads = std::exchange(options.pads, {0});
  Tensor y = conv_transpose(call[0], call[1], options);
  Shape missing(y.rank(), 0);
  for (std::int64_t axis = 2; axis < std::ssize(wanted); ++axis) {
    const Dim start = mode == PadMode::same ? max(y.dim(axis) - wanted[axis], 0) / 2
                                            : pads[std::min<std::size_t>(axis - 2, pads.size() - 1)];
    y = slice(y, axis, start, start + wanted[axis]);
    missing[axis] = wanted[axis] - y.dim(axis);
  }
  const Shape none(y.rank(), 0);
  return missing == none ? y : pad(y, none, missing);
}

using Pool = std::function<Tensor(const Tensor& x, const Ints& kernel, const PoolOptions& options)>;

/// MindSpore pools a padded image as a volume of depth 1. Without that axis the fast kernels take it.
Tensor pool_in_fewest_axes(const Pool& pool, const Tensor& x, const Ints& kernel, PoolOptions options) {
  const bool is_flat = x.rank() == 5 && x.dim(2) == 1 && kernel.size() == 3 && kernel[0] == 1 &&
                       options.pads.size() == 6 && options.pads[0] == 0 && options.pads[3] == 0;
  if (!is_flat) return pool(x, kernel, options);
  const auto without_depth = [](const Ints& list) {
    return list.size() == 3 ? Ints{list[1], list[2]} : list;
  };
  options.strides = without_depth(options.strides);
  options.dilations = without_depth(options.dilations);
  options.pads = {options.pads[1], options.pads[2], options.pads[4], options.pads[5]};
  return unsqueeze(pool(squeeze(x, {2}), without_depth(kernel), options), {2});
}

Item convert_pool(Call& call, const Pool& pool) {
  const Tensor x = call[0];
  call.require_channels_first(4);
  PoolOptions options;
  options.strides = per_axis(call.option(2, "strides"), x);
  read_padding(call, call.option(3, "pad_mode", call.attribute("padding")), options);
  options.ceil_mode = call.attribute("ceil_mode", false).integer() != 0;
  return pool_in_fewest_axes(pool, x, per_axis(call.option(1, "kernel_size", call.attribute("ksize")), x),
                             options);
}

Item convert_max_pool(Call& call) { return convert_pool(call, max_pool); }

Item convert_avg_pool(Call& call) {
  if (call.attribute("divisor_override", Dim(0)).integer() != 0) unsupported("divisor_override");
  const bool counts_padding = call.attribute("count_include_pad", false).integer() != 0;
  return convert_pool(call, [&](const Tensor& x, const Ints& kernel, const PoolOptions& options) {
    return avg_pool(x, kernel, options, counts_padding);
  });
}

/// Using the positions is not supported.
Item convert_max_pool_with_positions(Call& call) {
  call.ignore({"argmax_type"});
  call.require_channels_first();
  const Tensor x = call[0];
  const Item pads = call.attribute("pads");  // for both ends
  const PoolOptions options{.strides = per_axis(call.attribute("strides"), x),
                            .pads = Item(Tuple({pads, pads})).integers(),
                            .dilations = per_axis(call.attribute("dilation"), x),
                            .ceil_mode = call.attribute("ceil_mode").integer() != 0};
  return Tuple({pool_in_fewest_axes(max_pool, x, per_axis(call.attribute("ksize"), x), options), Opaque()});
}

/// A size of -1 leaves the axis alone.
Converter adaptive_pool(decltype(&adaptive_avg_pool) pool) {
  return [pool](Call& call) {
    Shape sizes = call.option(1, "output_size").dims();
    if (sizes.size() != 2) fail("expected a height and a width, got {}", sizes);
    for (const std::int64_t axis : {-2, -1}) {
      if (sizes[axis + 2] == -1) sizes[axis + 2] = call[0].dim(axis);
    }
    return pool(call[0], sizes);
  };
}

}  // namespace

Converters window_converters() {
  return {
      {"AdaptiveAvgPool2D", adaptive_pool(adaptive_avg_pool)},
      {"AdaptiveAvgPool2DExt", adaptive_pool(adaptive_avg_pool)},
      {"AdaptiveMaxPool2D",
       [](Call& call) {
         return Tuple({adaptive_pool(adaptive_max_pool)(call), Opaque()});
       }},
      {"AvgPool", convert_avg_pool},
      {"AvgPool3D", convert_avg_pool},
      {"Conv2D", convert_conv},
      {"Conv2DBackpropInput", convert_conv_transpose},
      {"Conv2DTranspose", convert_conv_transpose},
      {"Conv3D", convert_conv},
      {"Conv3DTranspose", convert_conv_transpose},
      {"MaxPool", convert_max_pool},
      {"MaxPool3D", convert_max_pool},
      {"MaxPool3DWithArgmax", convert_max_pool_with_positions},
  };
}

}  // namespace engine::detail::mindir
