#pragma once

#include "engine/ops/convolution.hpp"
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {

/// Without the bias.
ConvOptions conv_options(Call& call);

/// A node's strides, dilations and pads, with an entry per axis; the pads are all starts and then all ends.
struct Geometry {
  Geometry(Call& call, std::size_t axes);

  /// Per axis, the coordinate that each tap of each output position reads, as [taps, positions].
  Tensors sources(const Shape& kernel, const Shape& output) const;

  Ints strides;
  Ints dilations;
  Ints pads;
};

}  // namespace engine::detail::onnx
