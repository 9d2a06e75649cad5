#pragma once

#include <optional>

#include "ops/layout.hpp"
#include "ops/window.hpp"

namespace engine::simd {

/// The first and the end of the outputs for which a tap meets the input.
inline std::pair<std::int64_t, std::int64_t> outputs_under(const detail::WindowAxis& axis, std::int64_t tap) {
  const auto before = [&](std::int64_t input) {
    return std::min(detail::ceil_div(std::max<std::int64_t>(input - axis.source(0, tap), 0), axis.stride),
                    axis.output);
  };
  return {before(0), before(axis.input)};
}

/// A window over one or two spatial axes, seen as two. Activations are kept channels-last from layer to
/// layer.
struct PlanarWindow {
  static std::optional<PlanarWindow> of(const KernelRequest& request) {
    const detail::Window window(request);
    if (window.axes.size() > 2) return std::nullopt;
    return PlanarWindow{window.axes.size() == 2 ? window.axes[0] : detail::WindowAxis(), window.axes.back(),
                        request.inputs[0].sizes[0], request.inputs[0].sizes[1],
                        detail::order_with_last(window.axes.size() + 2, {1})};
  }

  /// Asks for channels-last images, and gives the distance between their pixels. That may exceed the
  /// channels, so that a slice of them, or a part of a concatenation, is read where it is, unless it is
  /// narrow.
  std::int64_t require_pixels(Operand& input) const {
    Ints spaced = input.sizes;
    spaced[1] = std::max(channels, input.strides.back());
    if (channels >= 16 &&
        detail::same_layout(input.sizes, input.strides, detail::strides_in_order(spaced, channels_last)))
      return spaced[1];
    input.require_order(channels_last);
    return channels;
  }

  detail::WindowAxis y;
  detail::WindowAxis x;
  std::int64_t images;
  std::int64_t channels;
  Ints channels_last;
};

}  // namespace engine::simd
