// Products, normalisation and recurrence.
#include "engine/ops/activation.hpp"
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

/// The weights are one vector: both matrices of each layer and direction, then a bias for each.
Item convert_lstm(Call& call) {
  call.ignore({"input_size", "hidden_size", "num_directions"});  // the inputs tell these
  const std::int64_t layers = call.attribute("num_layers").integer();
  const std::int64_t directions = call.attribute("bidirectional", false).integer() != 0 ? 2 : 1;
  const bool has_bias = call.attribute("has_bias").integer() != 0;
  if (call.attribute("proj_size", Dim(0)).integer() != 0) unsupported("proj_size");
  if (call.attribute("dropout", 0.0).real() != 0 && layers > 1) unsupported("dropout between layers");
  constexpr std::int64_t max_lstm_layers = 1000;
  if (layers < 1 || layers > max_lstm_layers)
    fail("num_layers must be 1 to {}, got {}", max_lstm_layers, layers);

  const Tensor packed = flatten(call[3]);
  const Dim hidden = call[1].dim(-1);
  Dim offset = 0;
  const auto take = [&](const Shape& shape) {
    const Dim start = std::exchange(offset, offset + shape.count());
    return reshape(slice(packed, 0, start, offset), shape);
  };
  std::vector<RecurrentWeights> weights;
  for (std::int64_t i = 0; i < layers * directions; ++i) {
    const Dim features = i < directions ? call[0].dim(-1) : directions * hidden;
    weights.push_back({take({4 * hidden, features}), take({4 * hidden, hidden})});
  }
  if (has_bias) {
    for (RecurrentWeights& each : weights) each.input_bias = take({4 * hidden});
    // A model for GPUs has two.
    if (weights.size() == 1 && offset != packed.dim(0)) weights[0].hidden_bias = take({4 * hidden});
  }
  if (offset != packed.dim(0)) fail("expected {} weights, got {}", offset, packed.dim(0));

  Tensor x = call[0];
  Tensors last_h;
  Tensors last_c;
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    Tensors outputs;
    for (std::int64_t i = layer * directions; i < (layer + 1) * directions; ++i) {
      const RecurrentResult result =
          lstm(x, select(call[1], 0, i), select(call[2], 0, i), weights[i], {.reverse = i % directions == 1});
      outputs.push_back(result.output);
      last_h.push_back(result.h);
      last_c.push_back(result.c);
    }
    x = concat(outputs, -1);
  }
  return Tuple({x, stack(last_h), stack(last_c), Opaque(), Opaque()});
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
