// Pack and Unpack: codes of a few bits in words.
#include <bit>

#include "core/integers.hpp"
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {
namespace {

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

Converters packing_converters() { return {{"Pack", convert_pack}, {"Unpack", convert_unpack}}; }

}  // namespace engine::detail::onnx
