// The geometry that convolution and pooling share.
#pragma once

#include <vector>

#include "engine/graph/op.hpp"
#include "engine/ops/convolution.hpp"

namespace engine::detail {

/// `own`, then strides, pads, dilations and pad_mode.
std::vector<AttributeSpec> window_attributes(std::vector<AttributeSpec> own);
Attributes window_attributes(const Ints& strides, const Ints& pads, const Ints& dilations, PadMode pad_mode);

/// [batch, channels, positions...] for a window of these sizes over `input`.
Shape window_output(const Shape& input, const Dim& channels, const Shape& kernel,
                    const Attributes& attributes);

struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad_before = 0;
  std::int64_t pad_after = 0;

  /// Where a tap of an output position reads; outside [0, input) that is padding.
  std::int64_t source(std::int64_t position, std::int64_t tap) const {
    return position * stride + tap * dilation - pad_before;
  }
};

/// The spatial axes of the convolution or pooling that a request starts with.
struct Window {
  explicit Window(const KernelRequest& request);

  /// Calls `visit(tap, offset)` for the taps of an output position that fall inside the input. Taps,
  /// positions and offsets count in row-major order. Returns how many fall inside the input or its padding.
  template <class Visit>
  std::int64_t for_each_tap(std::int64_t position, const Visit& visit) const {
    return visit_axis(axes.size(), position, 0, 1, 0, 1, visit);
  }

  SmallVector<WindowAxis, 3> axes;
  std::int64_t inputs = 1;  // per image and channel
  std::int64_t positions = 1;
  std::int64_t taps = 1;

 private:
  template <class Visit>
  std::int64_t visit_axis(std::size_t remaining, std::int64_t position, std::int64_t tap,
                          std::int64_t tap_stride, std::int64_t offset, std::int64_t stride,
                          const Visit& visit) const {
    if (remaining == 0) {
      if (offset >= 0) visit(tap, offset);
      return 1;
    }
    const WindowAxis& axis = axes[remaining - 1];
    std::int64_t covered = 0;
    for (std::int64_t k = 0; k < axis.kernel; ++k) {
      const std::int64_t source = axis.source(position % axis.output, k);
      if (source >= axis.input + axis.pad_after) break;
      const bool inside = offset >= 0 && source >= 0 && source < axis.input;
      covered +=
          visit_axis(remaining - 1, position / axis.output, tap + k * tap_stride, tap_stride * axis.kernel,
                     inside ? offset + source * stride : -1, stride * axis.input, visit);
    }
    return covered;
  }
};

}  // namespace engine::detail
