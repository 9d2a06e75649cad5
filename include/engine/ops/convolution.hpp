// Sliding windows over [batch, channels, spatial...] with one or more spatial axes.
// A list with a single entry applies to every spatial axis.
#pragma once

#include <cstdint>

#include "engine/core/tensor.hpp"

namespace engine {

enum class PadMode : std::uint8_t {
  pad,         // as `pads` says
  same,        // the output has ceil(size / stride) positions; odd padding goes to the end
  same_lower,  // the same, with odd padding at the start
  valid,       // none
};

struct ConvOptions {
  Tensor bias{};
  Ints strides{1};
  /// One per axis for both ends, or all the starts and then all the ends.
  Ints pads{0};
  Ints dilations{1};
  std::int64_t groups = 1;
  PadMode pad_mode = PadMode::pad;
};

/// `weight` is [out channels, in channels / groups, kernel...].
Tensor conv(const Located<Tensor>& x, const Tensor& weight, const ConvOptions& options = {});

/// The gradient of `conv` for its input, with the same options; `weight` is [in channels, out channels /
/// groups, kernel...]. Several sizes can give the same positions, so `output_padding` adds to the smallest.
Tensor conv_transpose(const Located<Tensor>& x, const Tensor& weight, const ConvOptions& options = {},
                      const Ints& output_padding = {0});

struct PoolOptions {
  /// None means the kernel's size.
  Ints strides{};
  Ints pads{0};
  Ints dilations{1};
  PadMode pad_mode = PadMode::pad;
  /// Keeps a last window that reaches past the end.
  bool ceil_mode = false;
};

Tensor max_pool(const Located<Tensor>& x, const Ints& kernel, const PoolOptions& options = {});
Tensor avg_pool(const Located<Tensor>& x, const Ints& kernel, const PoolOptions& options = {},
                bool count_padding = false);

}  // namespace engine
