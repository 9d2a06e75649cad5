#include "passes/quantized.hpp"

#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "ops/quantization.hpp"
#include "ops/window.hpp"
#include "passes/matcher.hpp"
#include "passes/patterns.hpp"
#include "trace/eager.hpp"

namespace engine::detail {
namespace {

/// Sums of more products could overflow int32.
constexpr std::int64_t max_integer_depth = 1 << 15;

constexpr std::int64_t max_narrow_group = 8;

struct Dequantized {
  bool is_per_tensor() const { return scale.rank() == 0 && zero_point.rank() == 0; }
  Tensor with_levels(const Tensor& others) const {
    return apply_one(builtin(op::dequantize), {others, scale, zero_point}, attributes);
  }

  Tensor levels;
  Tensor scale;
  Tensor zero_point;
  Attributes attributes;
};

std::optional<Dequantized> dequantized(const Rewriter& rewriter, ValueId value) {
  const Node* node = rewriter.producer(value, op::dequantize);
  if (node == nullptr) return std::nullopt;
  const Tensors x = rewriter.tensors(node->inputs);
  const auto has_rank = [](const Tensor& each) { return each.shape().has_rank(); };
  if (!std::ranges::all_of(x, has_rank) || x[0].shape() != rewriter.ir().type(value).shape ||
      x[0].dtype() != x[2].dtype())
    return std::nullopt;
  return Dequantized{x[0], x[1], x[2], node->attributes};
}

/// A scale or zero point with all the axes of its levels.
Tensor with_rank(const Tensor& parameter, std::size_t rank) {
  Shape shape = parameter.shape();
  while (shape.size() < rank) shape.insert(0, 1);
  return parameter.rank() == 0 || parameter.rank() == rank ? parameter : reshape(parameter, shape);
}

bool is_positive_number(const Tensor& x) { return !x.is_traced() && x.item<double>() > 0; }

/// Levels are moved in place of their values.
bool move_levels(Rewriter& rewriter, Node& node) {
  if (!node.is_any({op::reshape, op::transpose, op::slice, op::max_pool, op::pad})) return false;
  std::optional<Dequantized> x = dequantized(rewriter, node.inputs[0]);
  if (!x) return false;
  const auto moved = [&](const Tensor& each) { return apply_one(*node.op, {each}, node.attributes); };
  if (!x->is_per_tensor()) {
    if (!node.is(op::transpose) || x->levels.is_traced() || x->scale.is_traced() || x->zero_point.is_traced())
      return false;
    for (Tensor* each : {&x->levels, &x->scale, &x->zero_point})
      *each = each->rank() == 0 ? *each : moved(with_rank(*each, x->levels.rank()));
  } else if (node.is(op::pad)) {
    if (!rewriter.is_number(node.inputs[1], 0)) return false;
    x->levels = apply_one(*node.op, {x->levels, x->zero_point}, node.attributes);
  } else {
    if (node.is(op::max_pool) && !is_positive_number(x->scale)) return false;
    x->levels = moved(x->levels);
  }
  return rewriter.replace(node, x->with_levels(x->levels));
}

/// The parts of a concatenation are quantised where they are computed, and written into it.
bool quantize_parts(Rewriter& rewriter, Node& node) {
  const Node* joined = node.is(op::quantize) ? Matcher(rewriter).inner(node.inputs[0], op::concat) : nullptr;
  const auto is_number = [&](ValueId value) {
    const Shape& shape = rewriter.ir().type(value).shape;
    return shape.has_rank() && shape.empty();
  };
  if (joined == nullptr || !is_number(node.inputs[1]) || !is_number(node.inputs[2])) return false;
  const Attributes attributes = joined->attributes;
  Tensors parts = rewriter.tensors(joined->inputs);
  for (Tensor& part : parts)
    part = apply_one(*node.op, {part, rewriter.tensor(node.inputs[1]), rewriter.tensor(node.inputs[2])});
  return rewriter.replace(node, engine::apply(builtin(op::concat), parts, attributes)[0]);
}

bool drop_requantization(Rewriter& rewriter, Node& node) {
  const Node* earlier = node.is(op::quantize) ? rewriter.producer(node.inputs[0], op::dequantize) : nullptr;
  const Matcher match(rewriter);
  const auto is_same = [&](std::size_t i) {
    return match.number(node.inputs[i]) && match.number(node.inputs[i]) == match.number(earlier->inputs[i]);
  };
  return earlier != nullptr && size_of(match.type(node.inputs[0]).dtype) >= 4 && is_same(1) && is_same(2) &&
         rewriter.replace(node, {earlier->inputs[0]});
}

bool multiply_levels(Rewriter& rewriter, Node& node) {
  if (!node.is_any({op::matmul, op::conv}) || rewriter.ir().type(node.outputs[0]).dtype != DType::float32)
    return false;
  const std::optional<Dequantized> a = dequantized(rewriter, node.inputs[0]);
  const std::optional<Dequantized> b = dequantized(rewriter, node.inputs[1]);
  if (!a || !b || !a->is_per_tensor() || size_of(a->levels.dtype()) > 1 || size_of(b->levels.dtype()) > 1 ||
      b->levels.is_traced() || b->levels.rank() < 2 || b->levels.count() == 0)
    return false;
  // Narrow groups would leave most of an integer tile idle; floats put several of them in a vector.
  if (node.is(op::conv) && node.attributes.get(attr::groups) > 1 && b->levels.dim(1).value() > 1 &&
      b->levels.dim(1).value() <= max_narrow_group)
    return false;
  const std::size_t rank = b->levels.rank();
  const std::int64_t columns = b->levels.dim(node.is(op::conv) ? 0 : -1).value();
  Shape per_column(rank, 1);
  per_column[node.is(op::conv) ? 0 : rank - 1] = columns;
  const auto fits = [&](const Tensor& parameter) {
    return parameter.rank() == 0 || with_rank(parameter, rank).shape() == per_column;
  };
  if (!fits(b->scale) || !fits(b->zero_point) || b->levels.count() / columns > max_integer_depth)
    return false;

  Tensor scale = a->scale * b->scale;
  if (node.is(op::conv) && scale.rank() > 0)
    scale = reshape(scale, {per_column.begin(), per_column.end() - 1});
  const Tensor sums = node.is(op::conv)
                          ? integer_conv(a->levels, b->levels, a->zero_point, b->zero_point, node.attributes)
                          : integer_matmul(a->levels, b->levels, a->zero_point, b->zero_point);
  return rewriter.replace(node, cast(sums, DType::float32) * scale);
}

/// Each elementwise operator reads the levels for itself, so that their values need never be stored.
bool dequantize_for_each_use(Rewriter& rewriter, Node& node) {
  if (node.op->kind != OpKind::elementwise) return false;
  for (ValueId& input : node.inputs) {
    const std::optional<Dequantized> x =
        rewriter.uses(input) > 1 ? dequantized(rewriter, input) : std::nullopt;
    if (x && x->levels.is_traced() && x->is_per_tensor())
      input = rewriter.value_of(x->with_levels(x->levels));
  }
  return false;
}

}  // namespace

Tensor known_value(const Rewriter& rewriter, ValueId value) {
  if (const Tensor* constant = rewriter.constant(value)) return *constant;
  const Node* node = rewriter.producer(value);
  if (node == nullptr || !(node->op->view || node->is_any({op::cast, op::unpack}))) return {};
  std::set<std::string> symbols;
  node->attributes.collect_symbols(symbols);
  const Tensor input = symbols.empty() ? known_value(rewriter, node->inputs[0]) : Tensor();
  return input.defined() ? evaluate(*node->op, {&input, 1}, node->attributes)[0] : Tensor();
}

bool expands_weight(const Ir& ir, const Node& node) {
  if (!node.is_any({op::dequantize, op::unpack, op::repeat_blocks, op::cast})) return false;
  const TensorType& result = ir.type(node.outputs[0]);
  if (!result.shape.is_static() || result.shape.size() < 2) return false;
  if (!node.is(op::cast)) return result.shape.count() != 1;
  // Smaller ones are not worth kernels of their own.
  constexpr std::int64_t least_half_weights = 1 << 15;
  return is_half(ir.type(node.inputs[0]).dtype) && result.dtype == DType::float32 &&
         result.shape.count().value() >= least_half_weights;
}

bool gather_before_expanding(Rewriter& rewriter, Node& node) {
  const Node* found = node.is(op::gather) ? rewriter.producer(node.inputs[0]) : nullptr;
  if (found == nullptr || !expands_weight(rewriter.ir(), *found) ||
      !rewriter.ir().type(node.inputs[1]).shape.has_rank())
    return false;
  Node expansion = *found;
  const Shape table = rewriter.ir().type(node.inputs[0]).shape;
  const Tensor indices = rewriter.tensor(node.inputs[1]);
  const auto axis = static_cast<std::int64_t>(table.axis(node.attributes.get(attr::axis)));
  if (rewriter.ir().type(expansion.inputs[0]).shape.size() != table.size() ||
      rewriter.ir().type(expansion.inputs[0]).shape[axis] != table[axis])
    return false;
  if (expansion.is(op::repeat_blocks)) {
    const auto repeated = static_cast<std::int64_t>(table.axis(expansion.attributes.get(attr::axis)));
    if (repeated == axis) return false;
    expansion.attributes.set(attr::axis,
                             repeated < axis ? repeated : repeated + std::ssize(indices.shape()) - 1);
  }
  Tensors inputs = rewriter.tensors(expansion.inputs);
  for (Tensor& input : inputs) {
    if (input.rank() == 0) continue;
    input = with_rank(input, table.size());
    input = gather(input,
                   input.dim(axis) == table[axis] ? indices : zeros(Shape(indices.rank(), 1), DType::int64),
                   axis);
  }
  return rewriter.replace(node, engine::apply(*expansion.op, inputs, expansion.attributes)[0]);
}

void lower_to_integers(Ir& ir) {
  if (!has_operator(ir, op::dequantize)) return;
  rewrite(ir, {fold_constants, move_levels, quantize_parts, drop_requantization, multiply_levels});
  rewrite(ir, {dequantize_for_each_use});
}

}  // namespace engine::detail
