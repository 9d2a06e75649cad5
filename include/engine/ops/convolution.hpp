/// @file
/// Sliding windows over [batch, channels, spatial...] with one or more spatial axes. A list with a single
/// entry applies to every spatial axis.
#pragma once

#include <cstdint>

#include "engine/core/tensor.hpp"

namespace engine {

/// How a convolution or a pooling pads its input.
enum class PadMode : std::uint8_t {
  pad,         ///< As the options' `pads` or `padding` say.
  same,        ///< So that the output has `ceil(size / stride)` positions. Odd padding goes to the end.
  same_lower,  ///< Like `same`, with odd padding at the start.
  valid,       ///< No padding.
};

/// The options of `conv` and `conv_transpose`. A list with a single entry applies to every spatial axis.
struct ConvOptions {
  Tensor bias{};  ///< [out channels], or undefined for none.
  Ints strides{1};
  /// With PadMode::pad, the zeros to add: one count per axis for both ends, or all starts, then all ends.
  Ints pads{0};
  Ints dilations{1};        ///< The distance between the kernel's taps.
  std::int64_t groups = 1;  ///< Splits the channels into this many independent convolutions.
  PadMode pad_mode = PadMode::pad;
};

/// Convolves x, which is [batch, in channels, spatial...], over any number of spatial axes. `weight` is
/// [out channels, in channels / groups, kernel...], and is not flipped.
Tensor conv(const Located<Tensor>& x, const Tensor& weight, const ConvOptions& options = {});

/// The transposed convolution: the gradient of `conv` for its input, with the same options. `weight` is
/// [in channels, out channels / groups, kernel...]. Several output sizes fit one input size, so
/// `output_padding`, which is below the stride, adds to the smallest.
Tensor conv_transpose(const Located<Tensor>& x, const Tensor& weight, const ConvOptions& options = {},
                      const Ints& output_padding = {0});

/// The options of `max_pool` and `avg_pool`. A list with a single entry applies to every spatial axis.
struct PoolOptions {
  Ints strides{};  ///< Empty means the kernel's size.
  /// With PadMode::pad: one number per axis for both ends, or all the starts and then all the ends.
  Ints pads{0};
  Ints dilations{1};  ///< The distance between a window's elements.
  PadMode pad_mode = PadMode::pad;
  /// Keeps a last window that reaches past the end.
  bool ceil_mode = false;
};

/// The largest element of each window of x, which is [batch, channels, spatial...]. NaN propagates.
Tensor max_pool(const Located<Tensor>& x, const Ints& kernel, const PoolOptions& options = {});
/// The mean of each window of x, which is [batch, channels, spatial...]. With `count_padding`, padding counts
/// as zeros; without it, padding is left out of the mean.
Tensor avg_pool(const Located<Tensor>& x, const Ints& kernel, const PoolOptions& options = {},
                bool count_padding = false);

/// Cuts the last axes of x into as many nearly equal windows as `sizes` says, and takes the mean of each.
Tensor adaptive_avg_pool(const Located<Tensor>& x, const Shape& sizes);
/// The same with the largest element of each window.
Tensor adaptive_max_pool(const Located<Tensor>& x, const Shape& sizes);

}  // namespace engine
