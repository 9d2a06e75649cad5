#include "io/quantizer/layers.hpp"

#include "core/fail.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/quantization.hpp"
#include "passes/patterns.hpp"
#include "passes/quantized.hpp"

namespace engine::detail {
namespace {

bool is_depthwise(const Node& node, const WeightedLayer& layer) {
  return node.is(op::conv) && layer.weight.dim(1) == 1 && node.attributes.get(attr::groups) > 1;
}

/// The axis of the stored weight that has the layer's outputs, or a table's rows.
std::int64_t channel_axis(const Node& node, const WeightedLayer& layer) {
  if (node.is(op::conv)) return 0;
  const bool is_last = node.is(op::matmul) || node.attributes.get(attr::axis) % 2 != 0;
  return is_last != layer.is_transposed ? 1 : 0;
}

bool is_all_finite(const Tensor& x) { return all(is_finite(x)).item<bool>(); }

}  // namespace

std::optional<WeightedLayer> WeightedLayer::find(const Rewriter& rewriter, const Node& node) {
  if (!node.is_any({op::matmul, op::conv, op::gather})) return std::nullopt;
  const Ir& ir = rewriter.ir();
  const bool is_table = node.is(op::gather);
  ValueId value = node.inputs[is_table ? 0 : 1];
  bool is_transposed = false;
  // A cast is how a model in half precision reads its weights.
  for (const Node* step = nullptr; (step = rewriter.producer(value)) != nullptr &&
                                   (transposes_matrix(ir, *step) || step->is(op::cast));) {
    is_transposed = is_transposed != step->is(op::transpose);
    value = step->inputs[0];
  }
  const Tensor weight = known_value(rewriter, value);
  // Smaller ones save nothing. A small table may well hold positions or masks.
  const std::int64_t least = is_table ? 1 << 14 : node.is(op::conv) ? 32 : 256;
  if (!weight.defined() || !is_floating(weight.dtype()) || weight.count() < least ||
      !is_floating(ir.type(node.outputs[0]).dtype) || (!node.is(op::conv) && weight.rank() != 2))
    return std::nullopt;
  while (const Node* step = rewriter.producer(value)) value = step->inputs[0];
  const std::string& name = ir.values[value].name;
  return WeightedLayer{name.empty() ? fmt::format("constant{}", value) : name, value, weight, is_transposed,
                       is_table};
}

LayerConverter::StoredWeight LayerConverter::convert(const Node& node, const WeightedLayer& layer) const {
  const RecorderScope eager(nullptr);
  if (!is_all_finite(layer.weight)) fail("the weight '{}' holds NaN or infinity; skip it", layer.name);
  const QuantizeTo to =
      options_.to == QuantizeTo::int4 && node.is(op::conv) ? QuantizeTo::float16 : options_.to;
  if (to == QuantizeTo::float16 || to == QuantizeTo::bfloat16) {
    const Tensor halves = cast(layer.weight, to == QuantizeTo::float16 ? DType::float16 : DType::bfloat16);
    if (!is_all_finite(halves))
      fail("the weight '{}' exceeds the range of {}; skip it", layer.name, halves.dtype());
    return {halves, std::nullopt, layer.weight};
  }
  const Tensor weight = cast(layer.weight, DType::float32);
  const std::int64_t axis = channel_axis(node, layer);
  const bool has_4_bits = to == QuantizeTo::int4 && weight.dim(-1).value() % 2 == 0;
  Quantization quantization =
      choose_quantization(weight, has_4_bits ? QuantizationScheme{.dtype = DType::uint8,
                                                                  .bits = 4,
                                                                  .axis = 1 - axis,
                                                                  .block_size = options_.block_size}
                                             : QuantizationScheme{.symmetric = true, .axis = axis});
  quantization.int8_products = has_4_bits;
  const Tensor levels = quantize(weight, quantization);
  return {has_4_bits ? pack_4bit(levels) : levels, quantization, layer.weight};
}

Tensor LayerConverter::read_weight(Rewriter& rewriter, const Node& node, const WeightedLayer& layer) {
  Ir& ir = rewriter.ir();
  const std::string key = fmt::format("{} {} {} {} {}", layer.source, layer.weight.data(),
                                      layer.weight.type(), layer.weight.strides(), channel_axis(node, layer));
  auto found = weights_.find(key);
  if (found == weights_.end()) {
    found = weights_.emplace(key, convert(node, layer)).first;
    auto& [stored, quantization, original] = found->second;
    const auto name = [&](Tensor& tensor, std::string_view suffix, bool is_frozen) {
      ValueInfo& value = ir.values[rewriter.value_of(tensor = as_constant(tensor))];
      value.name = layer.name + std::string(suffix);
      value.is_frozen = is_frozen;
    };
    name(stored, quantization ? ".levels" : "", quantization || ir.values[layer.source].is_frozen);
    if (quantization) {
      name(quantization->scale, ".scale", true);
      name(quantization->zero_point, ".zero_point", true);
    }
  }
  const auto& [stored, quantization, original] = found->second;
  Tensor weight = stored;
  if (quantization) {
    weight = dequantize(quantization->bits == 4 ? unpack_4bit(stored) : stored, *quantization);
  }
  weight = cast(weight, DType::float32);
  return layer.is_transposed ? transpose(weight) : weight;
}

std::optional<Quantization> LayerConverter::fixed_quantization(ValueId layer_output) const {
  const auto range = ranges_.find(layer_output);
  if (range == ranges_.end()) return std::nullopt;
  const RecorderScope eager(nullptr);
  return choose_quantization(Tensor::from({range->second.first, range->second.second}),
                             {.dtype = DType::uint8});
}

Tensor LayerConverter::converted(Rewriter& rewriter, const Node& node, const WeightedLayer& layer) {
  const bool quantizes_input = options_.to == QuantizeTo::int8 && !layer.is_table;
  const std::optional<Quantization> fixed = fixed_quantization(node.outputs[0]);
  // Finding its input's range would cost a depthwise convolution more than its products do.
  if (quantizes_input && !fixed && is_depthwise(node, layer)) return {};

  Tensors inputs = rewriter.tensors(node.inputs);
  inputs[layer.weight_input()] = read_weight(rewriter, node, layer);
  if (!layer.is_table) inputs[0] = cast(inputs[0], DType::float32);
  if (quantizes_input && rewriter.producer(node.inputs[0], op::dequantize) == nullptr) {
    const Quantization quantization = fixed ? *fixed : dynamic_quantization(inputs[0]);
    inputs[0] = dequantize(quantize(inputs[0], quantization), quantization);
  }
  return cast(engine::apply(*node.op, inputs, node.attributes)[0], rewriter.ir().type(node.outputs[0]).dtype);
}

}  // namespace engine::detail
