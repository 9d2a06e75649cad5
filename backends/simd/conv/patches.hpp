#pragma once

#include <vector>

#include "simd/conv/planar.hpp"
#include "simd/isa/microkernels.hpp"

namespace engine::simd {

inline bool suits_winograd(const detail::WindowAxis& axis) {
  return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
}

inline bool suits_winograd(const KernelRequest& request, const PlanarWindow& window) {
  return suits_winograd(window.y) && suits_winograd(window.x) && request.attribute(attr::groups) == 1;
}

/// The output of a 3x3 convolution, cut into squares of m x m pixels.
class Patches {
 public:
  struct Corner {
    Index image, y, x;
  };
  using Pixels = std::array<const float*, 36>;

  /// `pixel` is the distance between the input's pixels, if not its channels.
  Patches(const PlanarWindow& window, Index m, Index filters = 0, Index pixel = 0)
      : count(window.images * detail::ceil_div(window.y.output, m) * detail::ceil_div(window.x.output, m)),
        window_(window),
        m_(m),
        filters_(filters),
        pixel_(std::max(pixel, window.channels)),
        zeros_(std::max(window.channels, filters)) {}

  Corner corner(Index patch) const {
    const Index across = detail::ceil_div(window_.x.output, m_);
    const Index down = detail::ceil_div(window_.y.output, m_);
    return {patch / (across * down), patch / across % down * m_, patch % across * m_};
  }

  Index size() const { return m_; }
  Index pixel() const { return pixel_; }
  /// The rows and columns of its outputs that lie inside the image.
  std::pair<Index, Index> extent(Index patch) const {
    const Corner first = corner(patch);
    return {std::min(m_, window_.y.output - first.y), std::min(m_, window_.x.output - first.x)};
  }

  // The pixels that a patch reads and writes, row by row. Those beyond the image are zeros.
  Pixels inputs(const float* images, Index patch) const {
    const auto [image, y, x] = corner(patch);
    return square(images, {image, window_.y.source(y, 0), window_.x.source(x, 0)}, m_ + 2, window_.y.input,
                  window_.x.input, pixel_);
  }
  Pixels outputs(const float* images, Index patch) const {
    return square(images, corner(patch), m_, window_.y.output, window_.x.output, filters_);
  }

  Index count;

 private:
  Pixels square(const float* images, const Corner& first, Index size, Index height, Index width,
                Index channels) const {
    Pixels pixels;
    auto* pixel = pixels.data();
    for (Index y = first.y; y < first.y + size; ++y) {
      for (Index x = first.x; x < first.x + size; ++x) {
        const bool is_inside = y >= 0 && y < height && x >= 0 && x < width;
        *pixel++ = is_inside ? images + ((first.image * height + y) * width + x) * channels : zeros_.data();
      }
    }
    return pixels;
  }

  PlanarWindow window_;
  Index m_;
  Index filters_;
  Index pixel_;
  std::vector<float> zeros_;
};

}  // namespace engine::simd
