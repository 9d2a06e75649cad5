// The geometry that convolution and pooling share.
#pragma once

#include <vector>

#include "core/integers.hpp"
#include "engine/ops/convolution.hpp"
#include "ir/operators.hpp"

namespace engine::detail {

/// `own`, then strides, pads, dilations and pad_mode.
std::vector<AttributeSpec> window_attributes(std::vector<AttributeSpec> own);
Attributes window_attributes(const Ints& strides, const Ints& pads, const Ints& dilations, PadMode pad_mode);
Attributes conv_attributes(const ConvOptions& options);

/// [batch, channels, positions...] for a window of these sizes over `input`.
Shape window_output(const Shape& input, const Dim& channels, const Shape& kernel,
                    const Attributes& attributes);

/// The smallest input that gives `output`, plus `extra` on each spatial axis; for "same", the largest.
Shape window_input(const Shape& output, const Shape& kernel, const Attributes& attributes, const Ints& extra);

/// The attributes that `op` declares, taken from `own` or else from `given`.
Attributes attributes_for(const Op& op, const Attributes& given, Attributes own = {});

/// The sizes after the first two.
inline Shape spatial(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

/// [batch, channels] and then `sizes`.
Shape with_spatial(const Dim& batch, const Dim& channels, const Shape& sizes);

/// Throws unless `given` can be the shape of a window operator's result.
void require_window_output(const Shape& given, const Shape& expected);

/// One of `axes` spatial axes, with its padding worked out.
struct SymbolicAxis {
  SymbolicAxis(const Dim& input, const Dim& kernel, const Attributes& attributes, std::size_t axes,
               std::size_t axis);

  std::int64_t stride;
  std::int64_t dilation;
  Dim before;
  Dim after;
  Dim output;
};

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

/// The taps of one output position that fall inside the input.
struct Taps {
  Taps(const WindowAxis& axis, std::int64_t position) {
    const std::int64_t first = axis.source(position, 0);
    const auto taps_before = [&](std::int64_t limit) {
      if (first >= limit) return std::int64_t{0};
      if (axis.source(position, axis.kernel - 1) < limit) return axis.kernel;
      return axis.dilation == 1 ? limit - first : ceil_div(limit - first, axis.dilation);
    };
    begin = taps_before(0);
    end = taps_before(axis.input);
    padded = taps_before(axis.input + axis.pad_after);
  }

  std::int64_t begin;
  std::int64_t end;
  std::int64_t padded;  // how many fall inside the input or its padding
};

/// The spatial axes of the convolution or pooling that a request starts with, or takes a gradient of.
struct Window {
  explicit Window(const KernelRequest& request);
  /// `input` is [batch, channels, spatial...].
  Window(const Ints& input, const Ints& kernel, const Attributes& attributes);

  /// Calls `visit(tap, offset)` for the taps of an output position that fall inside the input. Taps,
  /// positions and offsets count in row-major order.
  template <class Visit>
  void for_each_tap(std::int64_t position, const Visit& visit) const {
    visit_axis(axes.size(), position, 0, 1, 0, 1, visit);
  }

  /// How many taps of an output position fall inside the input or its padding.
  std::int64_t padded_taps(std::int64_t position) const {
    std::int64_t padded = 1;
    for (std::size_t i = axes.size(); i-- > 0; position /= axes[i].output) {
      padded *= Taps(axes[i], position % axes[i].output).padded;
    }
    return padded;
  }

  SmallVector<WindowAxis, 3> axes;
  std::int64_t inputs = 1;  // per image and channel
  std::int64_t positions = 1;
  std::int64_t taps = 1;

 private:
  template <class Visit>
  void visit_axis(std::size_t remaining, std::int64_t position, std::int64_t tap, std::int64_t tap_stride,
                  std::int64_t offset, std::int64_t stride, const Visit& visit) const {
    if (remaining == 0) return visit(tap, offset);
    const WindowAxis& axis = axes[remaining - 1];
    const std::int64_t here = position % axis.output;
    const Taps inside(axis, here);
    for (std::int64_t k = inside.begin; k < inside.end; ++k) {
      visit_axis(remaining - 1, position / axis.output, tap + k * tap_stride, tap_stride * axis.kernel,
                 offset + axis.source(here, k) * stride, stride * axis.input, visit);
    }
  }
};

}  // namespace engine::detail
