#include "ops/quantization.hpp"

#include <cmath>

#include "engine/ops/clip.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/parameter.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/window.hpp"

namespace engine {
namespace detail {
namespace {

void require_levels(DType dtype, std::int64_t most_bytes, std::string_view what) {
  if (!is_integer(dtype) || size_of(dtype) > most_bytes)
    fail<TypeError>("{} must be integers of at most {} bits, got {}", what, 8 * most_bytes, dtype);
}

Tensor centred(const Tensor& levels, const Tensor& zero_point, DType dtype) {
  return cast(levels, dtype) - cast(zero_point, dtype);
}

// ---- quantize(x, scale, zero_point) and dequantize(levels, scale, zero_point)

Tensor unlimited_levels(std::span<const Tensor> x) {
  const Tensor rounded = round(widened(x[0]) / widened(x[1]));
  return rounded + cast(x[2], rounded.dtype());
}

Tensors quantize_gradient(G g) {
  const LevelRange range(g.x(2).dtype());
  const Tensor levels = unlimited_levels(g.inputs);
  const Tensor is_inside = logical_and(levels >= range.least, levels <= range.most);
  const Tensor dx = where(is_inside, g.dy() / widened(g.x(1)), 0);
  return {dx, g.wanted[1] ? where(is_inside, -dx * g.x() / g.x(1), 0) : Tensor(),
          g.wanted[2] ? where(is_inside, g.dy(), 0) : Tensor()};
}

Op conversion_op(std::string name, std::string summary, DTypes (*dtypes)(const OpCall&)) {
  Op op = elementwise_record(std::move(name), std::move(summary), 3, dtypes, nullptr);
  op.reference = nullptr;
  op.precision = Precision::high;
  return op;
}

Op quantize_op() {
  Op op = conversion_op("quantize", "the integers nearest to x / scale + zero_point", [](const OpCall& call) {
    for (const std::size_t input : {0, 1}) common_dtype(call.inputs.subspan(input, 1), Accepts::floats);
    require_levels(call.dtype(2), 2, "the zero points");
    return DTypes{call.dtype(2)};
  });
  op.decompose = [](const Tensors& x, const Attributes&) {
    return Tensors{cast(unlimited_levels(x), x[2].dtype())};
  };
  op.gradient = quantize_gradient;
  return op;
}

Op dequantize_op() {
  Op op = conversion_op("dequantize", "(levels - zero_point) * scale", [](const OpCall& call) {
    require_levels(call.dtype(), 4, "the levels");
    if (call.dtype(2) != call.dtype() && !is_floating(call.dtype(2)))
      fail<TypeError>("the zero point must be {} as the levels are, got {}", call.dtype(), call.dtype(2));
    return DTypes{common_dtype(call.inputs.subspan(1, 1), Accepts::floats)};
  });
  op.attributes = {defaulted(attr::int8_products, false)};
  op.decompose = [](const Tensors& x, const Attributes&) {
    const Tensor scale = widened(x[1]);
    return Tensors{cast(centred(x[0], x[2], scale.dtype()) * scale, x[1].dtype())};
  };
  op.gradient = per_input({[](G g) { return widened(g.dy()) * g.x(1); },
                           [](G g) { return g.dy() * centred(g.x(), g.x(2), DType::float32); },
                           [](G g) { return -widened(g.dy()) * g.x(1); }});
  return op;
}

// ---- Blocks

Shapes repeated_shape(const OpCall& call) {
  Shape shape = call.shape();
  Dim& blocks = shape[shape.axis(call.attribute(attr::axis))];
  const auto block_size = call.attribute(attr::block_size);
  const Dim& size = call.attribute(attr::size);
  if (block_size < 1) fail("the block size must be positive, got {}", block_size);
  if (differ(blocks, (size + (block_size - 1)) / block_size))
    fail("{} blocks of {} do not cover an axis of {}", blocks, block_size, size);
  blocks = size;
  return {shape};
}

/// `shape` with one axis as blocks, each of which takes a new axis.
Shape in_blocks(Shape shape, std::size_t axis, const Dim& blocks, const Dim& block_size) {
  shape[axis] = block_size;
  shape.insert(axis, blocks);
  return shape;
}

Tensors repeat_by_broadcast(const Tensors& x, const Attributes& attributes) {
  Shape shape = x[0].shape();
  const std::size_t axis = shape.axis(attributes.get(attr::axis));
  const Dim& size = attributes.get(attr::size);
  const Dim times = min(attributes.get(attr::block_size), size);
  const Tensor repeated = broadcast_to(unsqueeze(x[0], {static_cast<std::int64_t>(axis) + 1}),
                                       in_blocks(shape, axis, shape[axis], times));
  shape[axis] = shape[axis] * times;
  return {slice(reshape(repeated, shape), attributes.get(attr::axis), 0, size)};
}

/// x with an axis as blocks and, on a new axis after that, their elements. Zeros fill the last block.
Tensor cut_into_blocks(const Tensor& x, std::size_t axis, std::int64_t block_size) {
  const Dim size = x.shape()[axis];
  const Dim blocks = (size + (block_size - 1)) / block_size;
  Shape after(x.rank(), 0);
  after[axis] = blocks * block_size - size;
  return reshape(pad(x, Shape(x.rank(), 0), after), in_blocks(x.shape(), axis, blocks, block_size));
}

/// Without a rule it would be decomposed under a gradient, and a frozen weight's scales then folded.
Tensor repeat_gradient(G g) {
  const std::size_t axis = g.x().shape().axis(g.attribute(attr::axis));
  return sum(cut_into_blocks(g.dy(), axis, g.attribute(attr::block_size)),
             {static_cast<std::int64_t>(axis) + 1});
}

// ---- Ranges

/// The least and the largest of 0 and the values that share each scale.
std::pair<Tensor, Tensor> ranges_of(Tensor x, const QuantizationScheme& scheme) {
  Ints axes;
  if (scheme.block_size > 0) {
    const std::size_t axis = x.shape().axis(scheme.axis.value_or(-1));
    x = cut_into_blocks(x, axis, scheme.block_size);
    axes = {static_cast<std::int64_t>(axis) + 1};
  } else if (scheme.axis) {
    x = reshape(move_axis(x, *scheme.axis, 0), {x.dim(*scheme.axis), -1});
    axes = {1};
  }
  return {minimum(amin(x, axes), 0), maximum(amax(x, axes), 0)};
}

// ---- Products

DTypes integer_sums(const OpCall& call) {
  for (const std::size_t side : {0, 1}) {
    require_levels(call.dtype(side), 1, "the operands");
    if (call.dtype(side + 2) != call.dtype(side))
      fail<TypeError>("a zero point must be {} as its operand is, got {}", call.dtype(side),
                      call.dtype(side + 2));
  }
  return {DType::int32};
}

/// The form of `matmul` or `conv` on levels, with their zero points as further inputs.
Op integer_op(std::string name, std::string summary, op::Id plain, std::vector<AttributeSpec> attributes) {
  const auto operands = [](std::span<const Tensor> x, DType dtype) {
    return Tensors{centred(x[0], x[2], dtype), centred(x[1], x[3], dtype)};
  };
  return {.name = std::move(name),
          .summary = std::move(summary),
          .inputs = 4,
          .attributes = std::move(attributes),
          .kind = OpKind::contraction,
          .precision = Precision::unchanged,
          .dtypes = integer_sums,
          .shapes =
              [=](const OpCall& call) {
                for (const std::size_t side : {0, 1})
                  require_broadcasts_to(call.shape(side + 2), call.shape(side), "a zero point");
                return builtin(plain).shapes({call.inputs.first(2), call.attributes});
              },
          .decompose =
              [=](const Tensors& x, const Attributes& given) {  // float64 holds such sums exactly
                return Tensors{
                    cast(engine::apply(builtin(plain), operands(x, DType::float64), given)[0], DType::int32)};
              },
          .flops_per_element = [=](const OpCall& call) { return builtin(plain).flops_per_element(call); },
          .gradient =
              [=](G g) {
                return builtin(plain).gradient({operands(g.inputs, DType::float32), g.outputs,
                                                g.output_gradients, g.attributes, g.wanted});
              }};
}

}  // namespace

LevelRange::LevelRange(DType dtype, int bits) {
  require_levels(dtype, 2, "the levels");
  const auto all = static_cast<int>(8 * size_of(dtype));
  if (bits < 0 || bits == 1 || bits > all) fail("{} levels have 2 to {} bits, not {}", dtype, all, bits);
  const std::int64_t count = std::int64_t{1} << (bits == 0 ? all : bits);
  least = is_unsigned(dtype) ? 0 : -count / 2;
  most = least + count - 1;
}

Tensors spread_over(const Tensor& x, const Quantization& quantization, DType levels) {
  const auto& [scale, zero_point, axis, block_size, bits, int8_products] = quantization;
  if (!scale.defined()) fail("a quantisation needs a scale");
  if (block_size < 0) fail("the block size must not be negative, got {}", block_size);
  const auto spread = [&, axis = axis, block_size = block_size](const Tensor& given, std::string_view what) {
    if (given.shape().count() == 1) return given.rank() == 0 ? given : reshape(given, {});
    Shape wanted{x.dim(axis)};
    if (block_size > 0) {
      wanted = x.shape();
      wanted[wanted.axis(axis)] = (x.dim(axis) + (block_size - 1)) / block_size;
    }
    if (given.rank() != wanted.size() ||
        !std::ranges::equal(given.shape(), wanted,
                            [](const Dim& a, const Dim& b) { return !differ(a, b); })) {
      fail("{} must be one number or have the shape {}, for {}axis {} of {}; got {}", what, wanted,
           block_size > 0 ? fmt::format("blocks of {} on ", block_size) : "", axis, x.type(), given.shape());
    }
    if (block_size > 0) return repeat_blocks(given, axis, block_size, x.dim(axis));
    while (wanted.size() < x.rank() - x.shape().axis(axis)) wanted.push_back(1);
    return wanted.size() == 1 ? given : reshape(given, wanted);
  };
  return {spread(scale, "the scale"),
          zero_point.defined() ? spread(zero_point, "the zero point") : TensorLike(0).as(levels)};
}

Tensor repeat_blocks(const Tensor& x, std::int64_t axis, std::int64_t block_size, const Dim& size) {
  return apply_one(builtin(op::repeat_blocks), {x},
                   {attr::axis(static_cast<std::int64_t>(x.shape().axis(axis))), attr::block_size(block_size),
                    attr::size(size)});
}

Quantization dynamic_quantization(const Tensor& x) {
  const Tensors found = engine::apply(builtin(op::dynamic_quantization), Tensors{stop_gradient(x)});
  return {found[0], found[1]};
}

Tensor integer_matmul(const Tensor& a, const Tensor& b, const Tensor& a_zero, const Tensor& b_zero) {
  return apply_one(builtin(op::integer_matmul), {a, b, a_zero, b_zero});
}

Tensor integer_conv(const Tensor& x, const Tensor& weight, const Tensor& x_zero, const Tensor& weight_zero,
                    const Attributes& attributes) {
  return apply_one(builtin(op::integer_conv), {x, weight, x_zero, weight_zero}, attributes);
}

Ops quantization_ops() {
  return {quantize_op(),
          dequantize_op(),
          {.name = "repeat_blocks",
           .summary = "repeats each element along an axis, as a block's scale is",
           .attributes = {required(attr::axis), required(attr::block_size), required(attr::size)},
           .precision = Precision::unchanged,
           .dtypes = same_dtype<Accepts::any>,
           .shapes = repeated_shape,
           .decompose = repeat_by_broadcast,
           .gradient = per_input({repeat_gradient}),
           .batch = batch_along_axis},
          {.name = "dynamic_quantization",
           .summary = "the scale and the uint8 zero point that cover the range of x",
           .precision = Precision::unchanged,
           .dtypes =
               [](const OpCall& call) {
                 return DTypes{promote(same_dtype<Accepts::floats>(call)[0], DType::float32), DType::uint8};
               },
           .shapes = [](const OpCall&) { return Shapes(2, Shape()); },
           .decompose =
               [](const Tensors& x, const Attributes&) {
                 const Quantization chosen = choose_quantization(x[0], {.dtype = DType::uint8});
                 return Tensors{chosen.scale, chosen.zero_point};
               },
           .gradient = per_input({})},
          integer_op("integer_matmul", "matrix product of 8-bit levels, in int32", op::matmul, {}),
          integer_op("integer_conv", "convolution of 8-bit levels, in int32", op::conv,
                     window_attributes({defaulted(attr::groups, 1)}))};
}

}  // namespace detail

using namespace detail;

Tensor quantize(const Located<Tensor>& x, const Quantization& quantization) {
  const Tensors parameters = with_context([&] { return spread_over(x, quantization, DType::int8); },
                                          [] { return std::string("quantize"); });
  Tensor levels = apply_one(builtin(op::quantize), {as_floating(x), parameters[0], parameters[1]});
  const LevelRange range(levels.dtype(), quantization.bits);
  return range.most == LevelRange(levels.dtype()).most ? levels : clamp(levels, range.least, range.most);
}

Tensor dequantize(const Located<Tensor>& levels, const Quantization& quantization) {
  const Tensors parameters = with_context([&] { return spread_over(levels, quantization, levels.dtype()); },
                                          [] { return std::string("dequantize"); });
  return apply_one(builtin(op::dequantize), {levels, parameters[0], parameters[1]},
                   {attr::int8_products(quantization.int8_products)});
}

Quantization choose_quantization(const Located<Tensor>& x, const QuantizationScheme& scheme) {
  const LevelRange range(scheme.dtype, scheme.bits);
  if (scheme.block_size < 0) fail("the block size must not be negative, got {}", scheme.block_size);
  const auto [low, high] = ranges_of(widened(as_floating(stop_gradient(x))), scheme);
  const std::int64_t middle = (range.least + range.most + 1) / 2;
  const Tensor step = scheme.symmetric ? maximum(-low, high) / (range.most - middle)
                                       : (high - low) / (range.most - range.least);
  const Tensor scale = where(step == 0, 1, step);
  const Tensor zero_point = scheme.symmetric
                                ? full(scale.shape(), middle, scheme.dtype)
                                : cast(minimum(round(-low / scale) + range.least, range.most), scheme.dtype);
  return {scale, zero_point, scheme.axis.value_or(-1), scheme.block_size, scheme.bits};
}

}  // namespace engine
