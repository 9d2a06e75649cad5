// The fused layers that ONNX Runtime's optimizers write. Each is spelled out again, and the passes fuse it in
// their own way.
#include "io/onnx/fused_layers.hpp"

#include "engine/ops/normalization.hpp"
#include "ops/formulas.hpp"

namespace engine::detail::onnx {
namespace {

Tensor plus_input(const Tensor& x, const Call& call, std::size_t input) {
  return call.has_input(input) ? x + call[input] : x;
}

// ---- Norms

Tensor normalized(Call& call, const Tensor& x, std::size_t gamma) {
  const Tensor beta =
      call.has_input(gamma + 1) ? call[gamma + 1] : zeros(call[gamma].shape(), call[gamma].dtype());
  return layer_norm(x, call[gamma], beta, -1, call.real("epsilon", 1e-12));
}

Converter skip_layer_norm(bool is_simplified) {
  return [=](Call& call) {
    const Tensor total = plus_input(call[0], call, is_simplified ? 3 : 4) + call[1];
    const double epsilon = call.real("epsilon", 1e-12);
    const Tensor wide = widened(total);
    const Tensor centre =
        is_simplified ? zeros(with_axis(total.shape(), -1, {1}), wide.dtype()) : mean(wide, {-1}, true);
    return Tensors{
        is_simplified ? cast(rms_norm(total, call[2], epsilon), total.dtype()) : normalized(call, total, 2),
        centre, 1 / sqrt(mean(square(wide - centre), {-1}, true) + epsilon), total};
  };
}

Tensors convert_embed_layer_norm(Call& call) {
  call.ignore({"mask_index_type"});
  const Tensor& words = call[0];
  require_rank(words, 2, 2);
  Tensor total = gather(call[2], words) + gather(call[3], call.has_input(8) ? call[8] : arange(words.dim(1)));
  if (call.has_input(1) && call.has_input(4)) total = total + gather(call[4], call[1]);
  return {
      normalized(call, total, 5),
      call.has_input(7) ? cast(sum(call[7] == 1, {1}), DType::int32) : zeros({words.dim(0)}, DType::int32),
      total};
}

Tensors convert_fused_group_norm(Call& call) {
  require_rank(call[0], 4, 4);
  const bool is_channels_last = call.flag("channels_last", true);
  const auto channels_first = [&](const Tensor& x) { return is_channels_last ? move_axis(x, -1, 1) : x; };
  const auto as_given = [&](const Tensor& x) { return is_channels_last ? move_axis(x, 1, -1) : x; };
  Tensor x = channels_first(call[0]);
  if (call.has_input(4)) x = x + aligned_at(call[4], x, 1);
  if (call.has_input(3)) x = x + (call[3].rank() == 2 ? unsqueeze(call[3], {2, 3}) : channels_first(call[3]));
  const Tensor y =
      group_norm(x, call.required("groups").integer, call[1], call[2], call.real("epsilon", 1e-5));
  return {as_given(cast(call.flag("activation") ? silu(y) : y, x.dtype())), as_given(x)};
}

// ---- Products

/// `parameter(i, otherwise)` gives the activation's attributes in ONNX's order.
Tensor activated(Call& call, const Tensor& x, const std::function<double(std::size_t, double)>& parameter) {
  const std::string_view name =
      call.choice("activation", {"", "Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish",
                                 "LeakyRelu", "Elu", "ThresholdedRelu", "HardSigmoid", "Clip", "Selu"});
  if (name.empty()) return x;
  if (name == "LeakyRelu") return leaky_relu(x, parameter(0, 0.01));
  if (name == "Elu") return elu(x, parameter(0, 1));
  if (name == "ThresholdedRelu") return where(x > parameter(0, 1), x, 0);
  if (name == "HardSigmoid") return hard_sigmoid(x, parameter(0, 0.2), parameter(1, 0.5));
  if (name == "Clip") return clamp(x, parameter(0, -HUGE_VAL), parameter(1, HUGE_VAL));
  if (name == "Selu") return elu(x, parameter(0, 1.6732632423543772)) * parameter(2, 1.0507009873554805);
  return call.convert_as(name, {x})[0].tensor;
}

Tensor convert_fused_conv(Call& call) {
  const AttributeProto* given = call.attribute("activation_params");
  return activated(call, plus_input(converters().at("Conv")(call).items[0].tensor, call, 3),
                   [&](std::size_t i, double otherwise) {
                     return given != nullptr && i < given->reals.size() ? given->reals[i] : otherwise;
                   });
}

Tensor convert_fused_gemm(Call& call) {
  return activated(call, converters().at("Gemm")(call).items[0].tensor, [&](std::size_t i, double otherwise) {
    return call.real(std::array{"activation_alpha", "activation_beta", "activation_gamma"}.at(i), otherwise);
  });
}

Tensor convert_nhwc_conv(Call& call) {
  return move_axis(call.convert_as("Conv", {move_axis(call[0], -1, 1), move_axis(call[1], -1, 1),
                                            call.optional_input(2)})[0]
                       .tensor,
                   1, -1);
}

Tensor convert_fused_matmul(Call& call) {
  const auto operand = [&](std::size_t input, std::string_view batch, std::string_view matrix) {
    const Tensor x = call.flag(batch) ? move_axis(call[input], 0, -2) : call[input];
    return call.flag(matrix) && x.rank() > 1 ? swap_axes(x, -1, -2) : x;
  };
  const Tensor product = matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  return call.real("alpha", 1) == 1 ? product : product * call.real("alpha", 1);
}

Tensor convert_distances(Call& call) {
  const Tensor squares =
      relu(linear(call[0], call[1] * -2, sum(square(call[1]), {1})) + sum(square(call[0]), {1}, true));
  return call.choice("metric", {"sqeuclidean", "euclidean"}) == "euclidean" ? norm_from_powers(squares, 2)
                                                                            : squares;
}

Tensor convert_bias_split_gelu(Call& call) {
  const Tensors halves = split(call[0] + call[1], -1, Shape(2, call[0].dim(-1) / 2));
  return halves[0] * gelu(halves[1]);
}

}  // namespace

Converters fused_layer_converters() {
  return {
      {"com.microsoft.BiasAdd", [](Call& call) { return call[0] + call[1] + call[2]; }},
      {"com.microsoft.BiasGelu", [](Call& call) { return gelu(call[0] + call[1]); }},
      {"com.microsoft.BiasSplitGelu", convert_bias_split_gelu},
      {"com.microsoft.CDist", convert_distances},
      {"com.microsoft.EmbedLayerNormalization", convert_embed_layer_norm},
      {"com.microsoft.FastGelu", [](Call& call) { return gelu_tanh(plus_input(call[0], call, 1)); }},
      {"com.microsoft.FusedConv", convert_fused_conv},
      {"com.microsoft.FusedGemm", convert_fused_gemm},
      {"com.microsoft.FusedMatMul", convert_fused_matmul},
      {"com.microsoft.Gelu", [](Call& call) { return gelu(call[0]); }},
      {"com.microsoft.GemmFastGelu",
       [](Call& call) { return gelu_tanh(plus_input(matmul(call[0], call[1]), call, 2)); }},
      {"com.microsoft.GroupNorm", convert_fused_group_norm},
      {"com.microsoft.MoE", convert_mixture_of_experts},
      {"com.microsoft.NhwcConv", convert_nhwc_conv},
      {"com.microsoft.QuickGelu",
       [](Call& call) {
         const double alpha = call.real("alpha", 1.702);
         return alpha == 1 ? silu(call[0]) : call[0] * sigmoid(call[0] * alpha);
       }},
      {"com.microsoft.SkipGroupNorm", convert_fused_group_norm},
      {"com.microsoft.SkipLayerNormalization", skip_layer_norm(false)},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm(true)},
      {"com.microsoft.TransposeMatMul", convert_fused_matmul},
  };
}

}  // namespace engine::detail::onnx
