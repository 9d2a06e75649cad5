// Sums of integer products are taken in float64, where they are exact. Gradients pass straight through each
// rounding, inside the range of its integers.
#include <bit>
#include <cmath>

#include "core/integers.hpp"
#include "engine/ops/parameter.hpp"
#include "io/idioms.hpp"
#include "io/onnx/windows.hpp"

namespace engine::detail::onnx {
namespace {

/// A scale or zero point that is one number, or has one for each position or block on an axis of x.
Tensor spread(const Call& call, std::size_t input, const Tensor& x, std::int64_t axis,
              std::int64_t block = 0) {
  call.freeze(input);
  if (!call.has_input(input)) return Tensor::scalar(std::uint8_t{0});
  const Tensor& given = call[input];
  if (given.shape().count() == 1) return reshape(given, {});
  if (block != 0) return slice(repeated(given, axis, block), axis, 0, x.dim(axis));
  return given.rank() == 1 ? aligned_at(given, x, axis) : given;
}

Tensor centred(const Tensor& x, const Tensor& zero_point) {
  return idioms::cast(x, DType::float64) - cast(zero_point, DType::float64);
}

Tensor quantized(const Tensor& scaled, const Tensor& zero_point, DType dtype) {
  if (!is_integer(dtype)) unsupported("quantising to {}", dtype);
  const double count = std::ldexp(1, 8 * static_cast<int>(size_of(dtype)));
  const double least = is_unsigned(dtype) ? 0 : -count / 2;
  const Tensor finite = clamp(widened(scaled), -count, count);
  const Tensor whole = finite + stop_gradient(round(finite) - finite);
  return idioms::quantized(clamp(whole + cast(zero_point, DType::float32), least, least + count - 1), dtype);
}

Tensor convert_quantize(Call& call) {
  call.ignore({"saturate"});  // it concerns only float8
  const auto parameter = [&](std::size_t input) {
    return spread(call, input, call[0], call.integer("axis", 1), call.integer("block_size", 0));
  };
  const Tensor zero_point = parameter(2);
  const DType precision =
      call.dtype("precision", is_floating(call[1].dtype()) ? call[1].dtype() : DType::float64);
  return quantized(cast(call[0], precision) / cast(parameter(1), precision), zero_point,
                   call.dtype("output_dtype", zero_point.dtype()));
}

Tensor convert_dequantize(Call& call) {
  const auto parameter = [&](std::size_t input) {
    return spread(call, input, call[0], call.integer("axis", 1), call.integer("block_size", 0));
  };
  return cast((idioms::cast(call[0], DType::float32) - cast(parameter(2), DType::float32)) * parameter(1),
              call.dtype("output_dtype", call[1].dtype()));
}

Tensors convert_dynamic_quantize(Call& call) {
  const Tensor observed = stop_gradient(call[0]);
  const Tensor low = minimum(amin(observed), 0);
  const Tensor range = maximum(amax(observed), 0) - low;
  const Tensor scale = where(range == 0, 1, range / 255);
  const Tensor zero_point = cast(round(-low / scale), DType::uint8);
  return {quantized(call[0] / scale, zero_point, DType::uint8), scale, zero_point};
}

/// A parameter of the left operand is per row, and one of the right per column.
Tensor integer_product(const Call& call, std::size_t b, std::size_t a_zero, std::size_t b_zero) {
  return matmul(centred(call[0], spread(call, a_zero, call[0], -2)),
                centred(call[b], spread(call, b_zero, call[b], -1)));
}

Tensor integer_convolution(Call& call, std::size_t w, std::size_t x_zero, std::size_t w_zero) {
  return conv(centred(call[0], spread(call, x_zero, call[0], 1)),
              centred(call[w], spread(call, w_zero, call[w], 0)), conv_options(call));
}

Tensor requantized(const Call& call, const Tensor& sums, std::int64_t first_axis, std::int64_t second_axis) {
  const auto scale = [&](std::size_t input, std::int64_t axis) {
    return widened(spread(call, input, sums, axis));
  };
  return quantized(sums * (scale(1, first_axis) * scale(4, second_axis) / scale(6, first_axis)),
                   spread(call, 7, sums, first_axis), call[7].dtype());
}

Tensor convert_linear_matmul(Call& call) {
  if (call[7].dtype() == DType::int8) call.note_changed_meaning("whether an int8 result saturates");
  return requantized(call, integer_product(call, 3, 2, 5), -2, -1);
}

Tensor convert_linear_conv(Call& call) {
  const Tensor sums = integer_convolution(call, 3, 2, 5);
  return requantized(call, call.has_input(8) ? sums + aligned_at(call[8], sums, 1) : sums, 1, 1);
}

// ---- Codes of a few bits in words

/// `group` digits in base `radix` make a number of `width` bits.
struct Packing {
  explicit Packing(Call& call) : axis(call.integer("axis", -1)) {
    const std::int64_t bits = std::clamp<std::int64_t>(call.integer("bits", 0), 0, 9);
    radix = bits > 0 ? 1 << bits : call.required("radix").integer;
    group = bits > 0 ? 1 : call.required("group_size").integer;
    if (radix < 2 || radix > 256 || group < 1) fail("the bits, the radix or the group size is out of range");
    std::int64_t numbers = 1;
    for (std::int64_t i = 0; i < group; ++i) numbers = checked_multiply(numbers, radix);
    width = std::bit_width(static_cast<std::uint64_t>(numbers - 1));
  }

  std::int64_t axis;
  std::int64_t radix;
  std::int64_t group;
  std::int64_t width;
};

/// Each element of the last axis becomes `count` digits, the lowest first.
Tensor to_digits(const Tensor& x, std::int64_t base, std::int64_t count) {
  return flatten(engine::floor_div(unsqueeze(cast(x, DType::int64), {-1}), pow(base, arange(count))) % base,
                 -2);
}

/// The reverse, for `numbers` results. Missing digits are zeros.
Tensor from_digits(const Tensor& x, std::int64_t base, std::int64_t count, const Dim& numbers) {
  const Tensor digits = reshape(with_length(cast(x, DType::int64), -1, numbers * count),
                                with_axis(x.shape(), -1, {numbers, count}));
  return sum(digits * pow(base, arange(count)), {-1});
}

Tensor convert_pack(Call& call) {
  const Packing codes(call);
  const DType dtype = call.dtype("output_type", DType::uint8);
  const std::int64_t word = 8 * size_of(dtype);
  const Tensor x = move_axis(call[0], codes.axis, -1);
  const Tensor bits = to_digits(
      from_digits(x, codes.radix, codes.group, (x.dim(-1) + codes.group - 1) / codes.group), 2, codes.width);
  return move_axis(cast(from_digits(bits, 2, word, (bits.dim(-1) + word - 1) / word), dtype), -1, codes.axis);
}

Tensor convert_unpack(Call& call) {
  const Packing codes(call);
  const Dim count = call.size(1);
  const Tensor bits = to_digits(move_axis(call[0], codes.axis, -1), 2, 8 * size_of(call[0].dtype()));
  const Tensor digits = to_digits(from_digits(bits, 2, codes.width, (count + codes.group - 1) / codes.group),
                                  codes.radix, codes.group);
  return move_axis(cast(with_length(digits, -1, count), DType::uint8), -1, codes.axis);
}

}  // namespace

Converters quantization_converters() {
  return {
      {"ConvInteger",
       [](Call& call) { return idioms::quantized(integer_convolution(call, 1, 2, 3), DType::int32); }},
      {"DequantizeLinear", convert_dequantize},
      {"DynamicQuantizeLinear", convert_dynamic_quantize},
      {"MatMulInteger",
       [](Call& call) { return idioms::quantized(integer_product(call, 1, 2, 3), DType::int32); }},
      {"Pack", convert_pack},
      {"QLinearConv", convert_linear_conv},
      {"QLinearMatMul", convert_linear_matmul},
      {"QuantizeLinear", convert_quantize},
      {"Unpack", convert_unpack},
  };
}

}  // namespace engine::detail::onnx
