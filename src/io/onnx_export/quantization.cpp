// QuantizeLinear and DequantizeLinear take one scale per position or block on an axis, where our operators
// broadcast theirs. A rewrite gives each node ONNX's operands, and the writers then only name them.
#include "engine/ops/quantization.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "io/onnx/proto.hpp"
#include "io/onnx_export/writer.hpp"
#include "ops/packing.hpp"
#include "passes/quantized.hpp"

namespace engine::detail::onnx_export {
namespace {

/// A scale or a zero point, as ONNX wants it.
struct Parameter {
  Tensor tensor;
  std::int64_t axis = 0;
  std::int64_t block_size = 0;
};

std::optional<Parameter> as_parameter(Rewriter& rewriter, ValueId value, const Shape& whole) {
  const Tensor given = rewriter.tensor(value);
  if (given.shape().count() == 1) return Parameter{given.rank() == 0 ? given : reshape(given, {})};
  if (const Node* blocks = rewriter.producer(value, op::repeat_blocks);
      blocks != nullptr && given.shape() == whole) {
    return Parameter{rewriter.tensor(blocks->inputs[0]),
                     static_cast<std::int64_t>(whole.axis(blocks->attributes.get(attr::axis))),
                     blocks->attributes.get(attr::block_size)};
  }
  const auto axis = std::ranges::find(given.shape(), given.shape().count());
  if (axis == given.shape().end() || !whole.has_rank()) return std::nullopt;
  return Parameter{given.rank() == 1 ? given : reshape(given, {*axis}),
                   std::ssize(whole) - (given.shape().end() - axis)};
}

/// A constant that takes the name of the weight that it was made from.
ValueId made_from(Rewriter& rewriter, ValueId source, const Tensor& constant) {
  while (const Node* node = rewriter.producer(source)) source = node->inputs[0];
  const ValueId made = rewriter.value_of(constant);
  rewriter.ir().values[made].name = rewriter.ir().values[source].name;
  return made;
}

/// ONNX has 4-bit tensors, and wants the zero points of such levels to be one too.
void keep_packed(Rewriter& rewriter, Node& node) {
  const Node* unpacking = rewriter.producer(node.inputs[0], op::unpack);
  if (unpacking == nullptr || packed_format(unpacking->attributes.get(attr::format)).bits != 4) return;
  const Tensor bytes = known_value(rewriter, unpacking->inputs[0]);
  const Tensor zero_points = known_value(rewriter, node.inputs[2]);
  if (!bytes.defined() || !zero_points.defined()) return;
  Tensor packed;
  {
    const RecorderScope eager(nullptr);
    const Tensor all = pad(flatten(zero_points), {0}, {zero_points.count() % 2});
    packed = pack_4bit(all);
    if (unpack_4bit(packed).to_vector<int>() != all.to_vector<int>()) return;
  }
  node.attributes.set(attr::format, unpacking->attributes.get(attr::format));
  node.inputs = {made_from(rewriter, node.inputs[0], bytes), node.inputs[1], rewriter.value_of(packed)};
}

bool take_onnx_operands(Rewriter& rewriter, Node& node) {
  if (!node.is_any({op::quantize, op::dequantize})) return false;
  const TensorTypes types = rewriter.ir().types(node.inputs);
  const std::optional<Parameter> scale = as_parameter(rewriter, node.inputs[1], types[0].shape);
  const std::optional<Parameter> zero = as_parameter(rewriter, node.inputs[2], types[0].shape);
  const bool fits =
      scale && zero && rewriter.ir().type(node.outputs[0]).shape == types[0].shape &&
      (zero->tensor.rank() == 0 || (zero->tensor.shape() == scale->tensor.shape() &&
                                    zero->axis == scale->axis && zero->block_size == scale->block_size)) &&
      types[1].dtype != DType::float64 && types[0].dtype != DType::uint32 &&
      (node.is(op::quantize) ? types[0].dtype == types[1].dtype : types[0].dtype == types[2].dtype);
  if (!fits)
    return rewriter.replace_reshaped(node,
                                     node.op->decompose(rewriter.tensors(node.inputs), node.attributes));

  // Runtimes look for initializers behind a DequantizeLinear.
  const auto settled = [&](const Tensor& tensor) {
    const ValueId value = rewriter.value_of(tensor);
    const Tensor known = rewriter.producer(value) != nullptr ? known_value(rewriter, value) : Tensor();
    return known.defined() ? made_from(rewriter, value, known) : value;
  };
  const Shape& shape = scale->tensor.shape();
  node.inputs[1] = settled(scale->tensor);
  node.inputs[2] = settled(zero->tensor.shape() == shape ? zero->tensor : broadcast_to(zero->tensor, shape));
  node.attributes.set(attr::axis, scale->axis);
  node.attributes.set(attr::block_size, scale->block_size);
  if (node.is(op::dequantize)) keep_packed(rewriter, node);
  return false;
}

/// What is left of `unpack` is a look-up by byte.
bool look_up_packed(Rewriter& rewriter, Node& node) {
  if (!node.is(op::unpack)) return false;
  const PackedFormat& format = packed_format(node.attributes.get(attr::format));
  Tensor table;
  {
    const RecorderScope eager(nullptr);
    table = unpack(reshape(cast(arange(256), format.stored()), {256, 1}), format);
  }
  return rewriter.replace_reshaped(node,
                                   {gather(table, cast(rewriter.tensor(node.inputs[0]), DType::int32))});
}

NodeAttributes linear_attributes(const Export& e, DType levels) {
  const std::int64_t block_size = e.attribute(attr::block_size);
  if (block_size > 0 || size_of(levels) == 2 || e.node.attributes.has(attr::format)) e.out.require_opset(21);
  NodeAttributes attributes;
  if (!e.type(1).shape.empty()) attributes.emplace_back("axis", e.attribute(attr::axis));
  if (block_size > 0) attributes.emplace_back("block_size", block_size);
  return attributes;
}

}  // namespace

void lower_quantization(Ir& ir) {
  rewrite(ir, {take_onnx_operands});
  rewrite(ir, {look_up_packed});
}

Names write_quantize(const Export& e) {
  // DynamicQuantizeLinear has computed these levels already.
  const Node* dynamic = e.out.producer(e.node.inputs[1], op::dynamic_quantization);
  const Node* observed = dynamic != nullptr ? e.out.producer(dynamic->inputs[0], op::stop_gradient) : nullptr;
  if (observed != nullptr && observed->inputs[0] == e.node.inputs[0] &&
      dynamic->outputs[1] == e.node.inputs[2])
    return {e.x(1) + ".levels"};
  return {e.out.add("QuantizeLinear", e.inputs(), linear_attributes(e, e.result().dtype))};
}

Names write_dynamic_quantization(const Export& e) {
  const Name scale = e.out.unused_name();
  const Names outputs{e.out.unused_name(scale + ".levels"), scale, e.out.unused_name()};
  e.out.write_node("DynamicQuantizeLinear",
                   {e.type().dtype == DType::float32 ? e.x() : e.out.cast(e.x(), DType::float32)}, outputs);
  return {e.result().dtype == DType::float32 ? scale : e.out.cast(scale, e.result().dtype), outputs[2]};
}

Names write_dequantize(const Export& e) {
  Names inputs;
  if (e.node.attributes.has(attr::format)) {
    const PackedFormat& format = packed_format(e.attribute(attr::format));
    inputs = {e.out.packed(e.node.inputs[0], format, e.result().shape), e.x(1),
              e.out.packed(e.node.inputs[2], format, e.type(1).shape)};
  }
  const Name result = e.out.unused_name();
  e.out.write_node("DequantizeLinear", inputs.empty() ? e.inputs() : inputs, {result},
                   linear_attributes(e, e.type().dtype),
                   e.attribute(attr::int8_products) ? onnx::int8_products_key : "");
  return {result};
}

}  // namespace engine::detail::onnx_export
