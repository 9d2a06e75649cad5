// Products, normalisation and recurrence.
#include "engine/ops/activation.hpp"
#include "engine/ops/convolution.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/normalization.hpp"
#include "engine/ops/recurrent.hpp"
#include "engine/ops/reduction.hpp"
#include "io/mindspore/converter.hpp"

namespace engine::detail::mindir {
namespace {

Tensor per_channel(const Tensor& values, const Tensor& x) { return along_axis(values, 1, x.rank()); }

Ints axes_from(std::int64_t first, const Tensor& x) {
  Ints axes;
  for (std::size_t axis = x.shape().axis(first); axis < x.rank(); ++axis)
    axes.push_back(static_cast<std::int64_t>(axis));
  return axes;
}

Item convert_matmul(Call& call) {
  call.ignore({"transpose_x1", "transpose_x2", "adj_x1", "adj_x2"});  // copies of the two below
  return matmul(call[0], call[1], {call.flag(2, "transpose_a"), call.flag(3, "transpose_b")});
}

Item convert_dense(Call& call) {
  call.ignore({"has_bias"});
  return linear(call[0], call[1], call.optional_tensor(2));
}

Item convert_bias_add(Call& call) {
  call.require_channels_first(2);
  return call[0] + per_channel(call[1], call[0]);
}

Item convert_prelu(Call& call) {
  return leaky_relu(call[0], call[0].rank() > 1 ? per_channel(call[1], call[0]) : reshape(call[1], {}));
}

// Further results of a normalisation are what its gradient needs. Those that differ by device are opaque.

Item convert_batch_norm(Call& call) {
  if (call.flag(5, "is_training")) unsupported("training mode (export after set_train(False))");
  call.option(7, "momentum");  // only training uses it
  call.require_channels_first(8);
  call.freeze(3);
  call.freeze(4);
  Items results(5, Opaque());
  const auto like_x = [&](std::size_t i) { return cast(call[i], call[0].dtype()); };
  results[0] =
      batch_norm(call[0], like_x(1), like_x(2), like_x(3), like_x(4), call.option(6, "epsilon", 1e-5).real());
  return Tuple(results);
}

Item convert_layer_norm(Call& call) {
  const Tensor x = call[0];
  const std::int64_t axis = call.integer(3, "begin_norm_axis", 1);
  const double epsilon = call.option(5, "epsilon", 1e-7).real();
  const Tensor gamma = cast(call[1], x.dtype());
  const Tensor beta = cast(call[2], x.dtype());
  const bool is_plain = x.shape().axis(call.integer(4, "begin_params_axis", 1)) >= x.shape().axis(axis);
  const Tensor y =
      is_plain ? layer_norm(x, gamma, beta, axis, epsilon)
               : layer_norm(x, ones({}, x.dtype()), zeros({}, x.dtype()), axis, epsilon) * gamma + beta;
  return Tuple({y, Opaque(), Opaque()});
}

/// Input `i` if it is given, and otherwise a scalar.
Tensor tensor_or(Call& call, std::size_t i, int otherwise) {
  return call.input(i).is<None>() ? full({}, otherwise, call[0].dtype()) : cast(call[i], call[0].dtype());
}

Item convert_layer_norm_by_shape(Call& call) {
  const Tensor y = layer_norm(call[0], tensor_or(call, 2, 1), tensor_or(call, 3, 0),
                              -std::ssize(call.input(1).dims()), call.option(4, "eps", 1e-5).real());
  return Tuple({y, Opaque(), Opaque()});
}

Item convert_group_norm(Call& call) {
  const Tensor x = call[0];
  const Tensor groups = reshape(x, {x.dim(0), call.input(1).dim(), -1});
  const Tensor normal =
      layer_norm(groups, ones({}, x.dtype()), zeros({}, x.dtype()), -1, call.option(4, "eps", 1e-5).real());
  const Tensor y = reshape(normal, x.shape()) * per_channel(tensor_or(call, 2, 1), x) +
                   per_channel(tensor_or(call, 3, 0), x);
  return Tuple({y, Opaque(), Opaque()});
}

Item convert_rms_norm(Call& call) {
  const Tensor wide = cast(call[0], promote(call[0].dtype(), DType::float32));
  const Tensor squares =
      mean(square(wide), axes_from(-static_cast<std::int64_t>(call[1].rank()), wide), true);
  const Tensor scale = 1 / sqrt(squares + call.option(2, "epsilon", 1e-6).real());
  return Tuple({cast(wide * scale * call[1], call[0].dtype()), scale});
}

Item convert_local_response_norm(Call& call) {
  if (call.attribute("norm_region").text() != "ACROSS_CHANNELS") unsupported("this norm_region");
  const std::int64_t radius = call.attribute("depth_radius").integer();
  const std::int64_t window = (2 * Dim(radius) + 1).value();
  const Tensor squares = unsqueeze(flatten(square(call[0]), 2), {1});
  const Tensor sums = avg_pool(squares, {window, 1}, {.strides = {1}, .pads = {radius, 0}}, true) * window;
  const Tensor base =
      call.attribute("bias").real() + call.attribute("alpha").real() * reshape(sums, call[0].shape());
  return call[0] / pow(base, call.attribute("beta").real());
}

/// `nn.LSTM` has one for each layer and direction. The weights are one vector: both matrices, then the bias.
Item convert_lstm(Call& call) {
  call.ignore({"input_size", "hidden_size", "num_directions", "dropout"});  // dropout is between layers
  if (call.attribute("num_layers").integer() != 1 || call.attribute("bidirectional", false).integer() != 0)
    unsupported("more than one layer or direction in one node");
  if (call.attribute("proj_size", Dim(0)).integer() != 0) unsupported("proj_size");

  const Tensor packed = flatten(call[3]);
  const Dim hidden = call[1].dim(-1);
  Dim offset = 0;
  const auto take = [&](const Shape& shape) {
    const Dim start = std::exchange(offset, offset + shape.count());
    return reshape(slice(packed, 0, start, offset), shape);
  };
  RecurrentWeights weights{take({4 * hidden, call[0].dim(-1)}), take({4 * hidden, hidden})};
  if (call.attribute("has_bias").integer() != 0) {
    weights.input_bias = take({4 * hidden});
    if (offset != packed.dim(0)) weights.hidden_bias = take({4 * hidden});  // a model for GPUs has two
  }
  if (offset != packed.dim(0)) fail("expected {} weights, got {}", offset, packed.dim(0));
  const RecurrentResult result = lstm(call[0], squeeze(call[1], {0}), squeeze(call[2], {0}), weights);
  return Tuple({result.output, unsqueeze(result.h, {0}), unsqueeze(result.c, {0}), Opaque(), Opaque()});
}

}  // namespace

Converters layer_converters() {
  return {
      {"BatchMatMul", convert_matmul},
      {"BatchMatMulExt", convert_matmul},
      {"BatchNorm", convert_batch_norm},
      {"BiasAdd", convert_bias_add},
      {"Dense", convert_dense},
      {"GroupNorm", convert_group_norm},
      {"LRN", convert_local_response_norm},
      {"LSTM", convert_lstm},
      {"LayerNorm", convert_layer_norm},
      {"LayerNormExt", convert_layer_norm_by_shape},
      {"MatMul", convert_matmul},
      {"MatMulExt", convert_matmul},
      {"PReLU", convert_prelu},
      {"RmsNorm", convert_rms_norm},
  };
}

}  // namespace engine::detail::mindir
