// Winograd's transforms mix all the pixels of a patch. A NaN, an infinity or a huge value, such as a marker
// for missing data, would spoil outputs whose windows do not hold it. Patches with one are computed directly.
#pragma once

#include <cmath>

#include "simd/conv/patches.hpp"

namespace engine::simd {

/// `transformed` has the patch's points, `stride` apart, for these `channels` of its `pixels`.
inline bool has_outlier(const Patches& patches, Index patch, const Patches::Pixels& pixels, Index channels,
                        const float* transformed, Index stride) {
  // Below this ratio to a window's own largest value, the error stays under about 1e-4 of that.
  constexpr float most = 1024;
  const auto magnitude = microkernels().largest_magnitude;
  const Index n = patches.size() + 2;

  // Each pixel enters one of the four corner points, and each window holds one of the sampled pixels. That
  // clears nearly all patches at a small part of the transform's cost.
  const float* last_row = transformed + (n - 1) * n * stride;
  const std::array corners{transformed, transformed + (n - 1) * stride, last_row,
                           last_row + (n - 1) * stride};
  const float peak = magnitude(corners, channels);
  if (!std::isfinite(peak)) return true;
  bool is_even = true;
  for (Index y = 1; y < n; y += 3) {
    for (Index x = 1; x < n; x += 3)
      is_even = is_even && peak <= most * magnitude({&pixels[y * n + x], 1}, channels);
  }
  if (is_even) return false;

  std::array<float, std::tuple_size_v<Patches::Pixels>> sizes{};
  for (Index i = 0; i < n * n; ++i) sizes[i] = magnitude({&pixels[i], 1}, channels);
  const float largest = std::ranges::max(sizes);
  const auto [height, width] = patches.extent(patch);
  for (Index y = 0; y < height; ++y) {
    for (Index x = 0; x < width; ++x) {
      float own = 0;
      for (Index tap = 0; tap < 9; ++tap) own = std::max(own, sizes[(y + tap / 3) * n + x + tap % 3]);
      // Windows of zeros are common and have no scale, so theirs is taken to be 1.
      if (largest > most * (own > 0 ? own : 1)) return true;
    }
  }
  return false;
}

}  // namespace engine::simd
