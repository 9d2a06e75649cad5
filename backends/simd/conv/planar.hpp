#pragma once

#include <optional>

#include "ops/layout.hpp"
#include "ops/window.hpp"

namespace engine::simd {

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

  detail::WindowAxis y;
  detail::WindowAxis x;
  std::int64_t images;
  std::int64_t channels;
  Ints channels_last;
};

}  // namespace engine::simd
