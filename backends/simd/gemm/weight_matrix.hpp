#pragma once

#include <vector>

#include "core/strides.hpp"
#include "simd/isa/microkernels.hpp"

namespace engine::simd {

/// Where the elements of a matmul's or a convolution's second operand lie, seen as [depth, columns].
struct WeightMatrix {
  static WeightMatrix strided(Index depth, Index depth_stride, Index column_stride) {
    WeightMatrix matrix{std::vector<Index>(depth), column_stride};
    for (Index k = 0; k < depth; ++k) matrix.depth_offsets[k] = k * depth_stride;
    return matrix;
  }

  /// The depth runs over the taps and then the channels.
  static WeightMatrix of_filters(const Operand& weight) {
    const Ints taps(weight.sizes.begin() + 2, weight.sizes.end());
    const Ints tap_strides(weight.strides.begin() + 2, weight.strides.end());
    WeightMatrix matrix{{}, weight.strides[0]};
    for (Index tap = 0; tap < detail::product(taps); ++tap) {
      const Index offset = detail::offset_at(tap, taps, tap_strides, taps.size());
      for (Index channel = 0; channel < weight.sizes[1]; ++channel)
        matrix.depth_offsets.push_back(offset + channel * weight.strides[1]);
    }
    return matrix;
  }

  Index depth() const { return std::ssize(depth_offsets); }

  std::vector<Index> depth_offsets;
  Index column_stride;
};

}  // namespace engine::simd
