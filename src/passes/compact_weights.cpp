#include "passes/compact_weights.hpp"

#include <bit>
#include <numeric>

#include "core/tensor_detail.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "ops/families.hpp"
#include "ops/quantization.hpp"
#include "passes/patterns.hpp"
#include "passes/quantized.hpp"

namespace engine::detail {
namespace {

Op with_half_weight(op::Id id) {
  const Op& plain = builtin(id);
  return {.name = plain.name + "_by_half",
          .inputs = 2,
          .attributes = plain.attributes,
          .kind = OpKind::contraction,
          .dtypes = [](const OpCall&) { return DTypes{DType::float32}; },
          .shapes = plain.shapes,
          .decompose =
              [&plain](const Tensors& x, const Attributes& attributes) {
                return Tensors{apply_one(plain, {x[0], cast(x[1], DType::float32)}, attributes)};
              },
          .flops_per_element = plain.flops_per_element};
}

/// A matrix's producer behind the transposes of it.
struct Oriented {
  Oriented(const Rewriter& rewriter, ValueId value) : node(rewriter.producer(value)) {
    for (; node != nullptr && transposes_matrix(rewriter.ir(), *node);
         node = rewriter.producer(node->inputs[0]))
      is_transposed = !is_transposed;
  }

  const Node* node;
  bool is_transposed = false;
};

/// Levels of 5 or 6 bits are stored in bytes, and prepacked in their own bits.
std::int64_t used_bits(const Tensor& bytes) {
  if (bytes.dtype() != DType::uint8 || !bytes.is_contiguous()) return 8;
  constexpr std::int64_t step = 1 << 20;
  std::uint8_t all = 0;
  for (std::int64_t first = 0; first < bytes.count() && all < 64; first += step) {
    const Tensor part = view_of(bytes, {std::min(step, bytes.count() - first)}, {1}, first);
    for (const char level : bytes_of(part)) all |= level;
    release_mapped_pages(part);
  }
  return std::bit_width(all);
}

/// A scale or zero point for each block of each column, as [columns, blocks].
struct BlockParameter {
  BlockParameter(const Rewriter& rewriter, ValueId value, std::int64_t depth_axis, const Shape& weight)
      : block_size(weight[depth_axis].value()) {
    value = before_widening(rewriter, value);
    const Node* blocks = rewriter.producer(value, op::repeat_blocks);
    if (blocks != nullptr) {
      if (rewriter.ir().type(value).shape.size() != 2 ||
          weight.axis(blocks->attributes.get(attr::axis)) != weight.axis(depth_axis))
        return;
      block_size = blocks->attributes.get(attr::block_size);
    }
    const Tensor known =
        known_value(rewriter, blocks != nullptr ? before_widening(rewriter, blocks->inputs[0]) : value);
    if (!known.defined()) return;
    const RecorderScope eager(nullptr);
    const Tensor matrix = transposed_if(depth_axis == 0, known.rank() == 2 ? known : reshape(known, {1, -1}));
    if (blocks != nullptr || matrix.dim(1) == 1) values = matrix;
  }

  Tensor values;  // undefined if it has no such form
  std::int64_t block_size;
};

/// With `is_across` it looks for blocks that run along the product's columns, and not along its depth.
bool read_blocks(Rewriter& rewriter, Node& node, bool is_across, bool rounds_rows) {
  if (!node.is(op::matmul) || rewriter.ir().type(node.outputs[0]).dtype != DType::float32) return false;
  const Oriented weight(rewriter, node.inputs[1]);
  if (weight.node == nullptr || !weight.node->is(op::dequantize)) return false;
  const ValueIds& inputs = weight.node->inputs;
  const TensorType type = rewriter.ir().type(inputs[0]);
  if (type.shape.size() != 2 || !type.shape.is_static() || size_of(type.dtype) != 1 ||
      rewriter.ir().type(weight.node->outputs[0]).shape != type.shape || type.shape.count() == 0)
    return false;

  const Node* unpacking = rewriter.producer(inputs[0], op::unpack);
  const Tensor* bytes = rewriter.constant(unpacking != nullptr ? unpacking->inputs[0] : inputs[0]);
  const std::int64_t bits = bytes != nullptr ? 8 * bytes->count() / type.shape.count().value() : 0;
  const std::int64_t depth_axis = weight.is_transposed != is_across ? 1 : 0;
  const BlockParameter scale(rewriter, inputs[1], depth_axis, type.shape);
  const BlockParameter zero_point(rewriter, inputs[2], depth_axis, type.shape);
  const std::int64_t depth = type.shape[depth_axis].value();
  if (bits < 4 || !scale.values.defined() || !zero_point.values.defined() ||
      (!is_across && std::gcd(depth, scale.block_size) % 8 != 0) ||
      (zero_point.values.dim(1) != 1 && zero_point.block_size != scale.block_size))
    return false;

  Tensors operands{rewriter.tensor(node.inputs[0]), transposed_if(depth_axis == 0, *bytes)};
  {
    const RecorderScope eager(nullptr);
    const Shape blocks{type.shape[1 - depth_axis], scale.values.dim(1)};
    operands.insert(operands.end(),
                    {broadcast_to(scale.values, blocks), broadcast_to(zero_point.values, blocks)});
    // A wider zero point than its levels has no place in a panel.
    const LevelRange range(type.dtype, static_cast<int>(bits));
    const auto fits = [&](int level) { return level >= range.least && level <= range.most; };
    if (bits == 4 && is_integer(zero_point.values.dtype()) &&
        !std::ranges::all_of(zero_point.values.to_vector<int>(), fits))
      return false;
  }
  const bool may_round = rounds_rows && !is_across && weight.node->attributes.get(attr::int8_products);
  const Attributes attributes{bits_key(bits),
                              used_bits_key(bits == 8 && may_round ? used_bits(*bytes) : bits),
                              is_across_key(is_across),
                              attr::axis(depth_axis),
                              attr::block_size(scale.block_size),
                              attr::int8_products(may_round)};
  return rewriter.replace(node, engine::apply(quantized_matmul_op(), operands, attributes)[0]);
}

}  // namespace

Tensor transposed_if(bool condition, const Tensor& matrix) {
  const RecorderScope eager(nullptr);
  return condition ? transpose(matrix) : matrix;
}

ValueId before_widening(const Rewriter& rewriter, ValueId value) {
  const Node* cast = rewriter.producer(value, op::cast);
  return cast != nullptr && is_half(rewriter.ir().type(cast->inputs[0]).dtype) ? cast->inputs[0] : value;
}

const Op& half_matmul_op() {
  static const Op* const record = new Op(with_half_weight(op::matmul));
  return *record;
}

const Op& half_conv_op() {
  static const Op* const record = new Op(with_half_weight(op::conv));
  return *record;
}

bool read_half_weight(Rewriter& rewriter, Node& node) {
  if (!node.is(op::matmul) && !(node.is(op::conv) && node.attributes.get(attr::groups) == 1)) return false;
  const Oriented weight(rewriter, node.inputs[1]);
  if (weight.node == nullptr || !weight.node->is(op::cast) || !expands_weight(rewriter.ir(), *weight.node))
    return false;
  const Tensor* halves = rewriter.constant(weight.node->inputs[0]);
  if (halves == nullptr || halves->rank() > (node.is(op::conv) ? 4 : 2)) return false;
  return rewriter.replace(
      node, apply_one(node.is(op::conv) ? half_conv_op() : half_matmul_op(),
                      {rewriter.tensor(node.inputs[0]), transposed_if(weight.is_transposed, *halves)},
                      node.attributes));
}

Tensor dequantized_weight(const Tensors& x, const Attributes& attributes) {
  const auto axis = attributes.get(attr::axis);
  const Tensor levels = attributes.get(bits_key) == 8 ? x[1]
                        : axis == 1                   ? unpack_4bit(x[1])
                                                      : transpose(unpack_4bit(transpose(x[1])));
  return dequantize(levels, {widened(x[2]), x[3], 1, attributes.get(attr::block_size)});
}

const Op& quantized_matmul_op() {
  static const Op* const record =
      new Op{.name = "quantized_matmul",
             .inputs = 4,
             .attributes = {required(bits_key), required(used_bits_key), required(is_across_key),
                            required(attr::axis), required(attr::block_size), required(attr::int8_products)},
             .kind = OpKind::contraction,
             .dtypes = [](const OpCall&) { return DTypes{DType::float32}; },
             .shapes =
                 [](const OpCall& call) {
                   const bool is_packed_along_depth =
                       call.attribute(bits_key) == 4 && call.attribute(attr::axis) == 1;
                   Shape weight{call.shape(1)[1] * (is_packed_along_depth ? 2 : 1), call.shape(2)[0]};
                   if (call.attribute(is_across_key)) std::swap(weight[0], weight[1]);
                   return builtin(op::matmul)
                       .shapes({std::array{call.inputs[0], TensorType{call.dtype(), weight}}, {}});
                 },
             .decompose =
                 [](const Tensors& x, const Attributes& attributes) {
                   return Tensors{matmul(x[0], dequantized_weight(x, attributes),
                                         {.transpose_b = !attributes.get(is_across_key)})};
                 },
             .flops_per_element = builtin(op::matmul).flops_per_element};
  return *record;
}

bool read_quantized_weight(Rewriter& rewriter, Node& node, bool rounds_rows) {
  return read_blocks(rewriter, node, false, rounds_rows) || read_blocks(rewriter, node, true, rounds_rows);
}

bool read_half_cache(Rewriter& rewriter, Node& node) {
  if (!node.is(op::attention) || rewriter.ir().type(node.outputs[0]).dtype != DType::float32) return false;
  const std::function<Tensor(ValueId)> halves_of = [&](ValueId value) {
    const Node* from = rewriter.producer(value);
    if (from == nullptr || !from->is_any({op::cast, op::reshape})) return Tensor();
    const Tensor source = from->is(op::cast) ? rewriter.tensor(from->inputs[0]) : halves_of(from->inputs[0]);
    if (!source.defined() || !is_half(source.dtype())) return Tensor();
    return from->is(op::cast) ? source : apply_one(*from->op, {source}, from->attributes);
  };
  Tensors inputs = rewriter.tensors(node.inputs);
  for (const std::size_t role : {1, 2}) inputs[role] = halves_of(node.inputs[role]);
  return inputs[1].defined() && inputs[2].defined() && inputs[1].dtype() == inputs[2].dtype() &&
         rewriter.replace(node, engine::apply(*node.op, inputs, node.attributes)[0]);
}

}  // namespace engine::detail
