#pragma once

#include <algorithm>

#include "core/tensor_detail.hpp"
#include "simd/conv/planar.hpp"
#include "simd/isa/microkernels.hpp"

namespace engine::simd {

inline Index padded_size(const detail::WindowAxis& axis) {
  return axis.pad_before + axis.input + axis.pad_after;
}

/// Copies images of any layout into a channels-last frame of zeros, so that no window needs a bounds check.
class Padding {
 public:
  static bool is_needed(const PlanarWindow& window) {
    return padded_size(window.y) > window.y.input || padded_size(window.x) > window.x.input;
  }

  /// `pixel` is the distance between the frame's pixels.
  Padding(const PlanarWindow& window, const Operand& input, Index pixel, int threads)
      : window_(window),
        pixel_(pixel),
        line_(padded_size(window.x) * pixel),
        threads_(threads),
        copy_(make_copy(input)) {}

  Index bytes() const {
    return detail::byte_size({DType::float32, {window_.images, padded_size(window_.y), line_}});
  }

  void operator()(const float* input, float* padded) const {
    const Index first = window_.y.pad_before * line_ + window_.x.pad_before * pixel_;
    const Index inside = window_.x.input * pixel_;
    float* gap = padded;
    for (Index image = 0; image < window_.images; ++image) {
      for (Index y = 0; y < window_.y.input; ++y) {
        float* start = padded + (image * padded_size(window_.y) + y) * line_ + first;
        std::fill(gap, start, 0.0F);
        gap = start + inside;
      }
    }
    std::fill(gap, padded + window_.images * padded_size(window_.y) * line_, 0.0F);
    copy_(input, padded + first, threads_);
  }

 private:
  detail::StridedCopy make_copy(const Operand& input) const {
    Ints strides{padded_size(window_.y) * line_, 1, line_, pixel_};
    if (input.sizes.size() == 3) strides.erase(2);
    return {input.sizes, input.strides, strides, sizeof(float), microkernels().copy_tile};
  }

  PlanarWindow window_;
  Index pixel_;
  Index line_;
  int threads_;
  detail::StridedCopy copy_;
};

using Products = std::function<void(const KernelArgs& args, const float* images)>;

/// Runs `products`, which needs `scratch_bytes`, on the first input or its padded copy.
inline Kernel with_padding(const std::optional<Padding>& padding, Index scratch_bytes, Products products) {
  return {[=, products = std::move(products)](const KernelArgs& args) {
            if (!padding) return products(args, args.input<float>(0));
            auto* padded = reinterpret_cast<float*>(static_cast<std::byte*>(args.scratch) + scratch_bytes);
            (*padding)(args.input<float>(0), padded);
            products(args, padded);
          },
          scratch_bytes + (padding ? padding->bytes() : 0)};
}

}  // namespace engine::simd
