#pragma once

#include <algorithm>

#include "simd/isa/microkernels.hpp"

namespace engine::simd {

/// Reads a convolution's weight in whatever layout it has. The input's gradient uses the weight mirrored,
/// with filters and channels swapped, and that view need not be copied first.
class Filters {
 public:
  explicit Filters(const Operand& weight)
      : kernels_(&microkernels()),
        dtype_(weight.dtype),
        filter_stride_(weight.strides[0]),
        channel_stride_(weight.strides[1]) {
    const bool is_flat = weight.sizes.size() == 3;
    for (Index y = 0; y < (is_flat ? 1 : weight.sizes[2]); ++y) {
      for (Index x = 0; x < weight.sizes.back(); ++x)
        taps_.push_back(y * weight.strides[2] + x * weight.strides.back());
    }
    const auto steps_by = [&](Index step) {
      return std::ranges::adjacent_find(taps_, [step](Index a, Index b) { return b - a != step; }) ==
             taps_.end();
    };
    direction_ = steps_by(1) ? 1 : steps_by(-1) ? -1 : 0;
  }

  /// One channel of `count` filters, as a row per tap. Each row is filled up to `width` with zeros.
  void gather(const void* weight, Index first, Index count, Index channel, float* rows, Index width,
              Index row_stride) const {
    if (dtype_ != DType::float32)
      return gather_halves(weight, first, count, channel, rows, width, row_stride);
    const float* from =
        static_cast<const float*>(weight) + first * filter_stride_ + channel * channel_stride_;
    const Index taps = std::ssize(taps_);
    if (direction_ > 0) kernels_->transpose(from, filter_stride_, count, taps, rows, row_stride);
    if (direction_ < 0)
      kernels_->transpose(from + taps_.back(), filter_stride_, count, taps, rows + (taps - 1) * row_stride,
                          -row_stride);
    for (Index tap = 0; tap < taps; ++tap) {
      float* row = rows + tap * row_stride;
      for (Index i = 0; direction_ == 0 && i < count; ++i) row[i] = from[i * filter_stride_ + taps_[tap]];
      std::fill(row + count, row + width, 0.0F);
    }
  }

 private:
  void gather_halves(const void* weight, Index first, Index count, Index channel, float* rows, Index width,
                     Index row_stride) const {
    const auto* from =
        static_cast<const std::uint16_t*>(weight) + first * filter_stride_ + channel * channel_stride_;
    std::array<std::uint16_t, max_panel_width> halves{};
    for (const Index tap : taps_) {
      for (Index i = 0; i < count; ++i) halves[i] = from[i * filter_stride_ + tap];
      kernels_->widen(halves.data(), dtype_, std::exchange(rows, rows + row_stride), width);
    }
  }

  const Microkernels* kernels_;
  DType dtype_;
  Index filter_stride_;
  Index channel_stride_;
  std::vector<Index> taps_;  // their offsets
  int direction_;            // if they are consecutive, 1 or -1
};

}  // namespace engine::simd
