#pragma once

#include <bit>
#include <cstring>

#include "onednn/recipe.hpp"
#include "ops/window.hpp"

namespace engine::onednn {

// Each adds the primitives for a request that starts with its operator, or throws Declined.
void add_matmul(Recipe& recipe);
void add_conv(Recipe& recipe);
void add_conv_transpose(Recipe& recipe);
void add_conv_weight_gradient(Recipe& recipe);
void add_pool(Recipe& recipe);
void add_pool_gradient(Recipe& recipe);

void add_layer_norm(Recipe& recipe);
void add_layer_norm_gradient(Recipe& recipe);
void add_batch_norm(Recipe& recipe);
void add_channel_moments(Recipe& recipe);
void add_channel_sums(Recipe& recipe);

/// `Bits` holds a float32, or its upper half.
template <class Bits>
float load_float(const void* values, std::int64_t index) {
  Bits bits = 0;
  std::memcpy(&bits, static_cast<const Bits*>(values) + index, sizeof bits);
  return std::bit_cast<float>(std::uint32_t{bits} << (32 - 8 * sizeof(Bits)));
}

/// The steps after a product, whose output is already laid out.
struct PostOps {
  PostOps(Recipe& recipe, std::size_t bias_axis);

  dnnl::primitive_attr attributes = Recipe::attributes();
  Recipe::Arguments arguments;
  std::optional<std::size_t> bias;  // the input, which is contiguous
};

/// A window as oneDNN describes it.
struct Geometry {
  explicit Geometry(const KernelRequest& request) {
    for (const detail::WindowAxis& axis : detail::Window(request).axes) {
      kernel.push_back(axis.kernel);
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      before.push_back(axis.pad_before);
      after.push_back(
          std::max(axis.pad_after, axis.source(axis.output - 1, axis.kernel - 1) + 1 - axis.input));
      // Its kernels visit the padding too.
      if (before.back() + after.back() > 4 * axis.input + 16) throw Declined();
      overhangs = overhangs || after.back() > axis.pad_after;
    }
  }

  Sizes kernel, strides, gaps, before, after;
  bool overhangs = false;  // a last window reaches beyond the padding
};

}  // namespace engine::onednn
