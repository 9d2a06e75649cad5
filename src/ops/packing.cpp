#include "ops/packing.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "engine/core/parallel.hpp"
#include "engine/ops/clip.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/parameter.hpp"
#include "engine/ops/quantization.hpp"
#include "ops/families.hpp"

namespace engine {
namespace detail {
namespace {

using Specials = PackedFormat::Specials;

constexpr PackedFormat packed_formats[] = {
    {"int4", 4, DType::int8},
    {"uint4", 4, DType::uint8},
    {"int2", 2, DType::int8},
    {"uint2", 2, DType::uint8},
    {"float8e4m3fn", 8, DType::float32, 3, 7, Specials::top_is_nan},
    {"float8e4m3fnuz", 8, DType::float32, 3, 8, Specials::minus_zero_is_nan},
    {"float8e5m2", 8, DType::float32, 2, 15, Specials::ieee},
    {"float8e5m2fnuz", 8, DType::float32, 2, 16, Specials::minus_zero_is_nan},
    {"float8e8m0", 8, DType::float32, 0, 127, Specials::top_is_nan},
    {"float4e2m1", 4, DType::float32, 1, 1},
};

const PackedFormat& format_of(const Attributes& attributes) {
  return packed_format(attributes.get(attr::format));
}

DTypes unpacked_dtype(const OpCall& call) {
  const PackedFormat& format = format_of(call.attributes);
  if (call.dtype() != format.stored())
    fail<TypeError>("{} is packed in {}, got {}", format.name, format.stored(), call.dtype());
  return {format.dtype};
}

Shapes unpacked_shape(const OpCall& call) {
  Shape shape = call.shape();
  const std::int64_t per_byte = format_of(call.attributes).per_byte();
  if (per_byte > 1) shape[shape.axis(-1)] = shape[shape.axis(-1)] * per_byte;
  return {shape};
}

template <class T, std::size_t PerByte>
Kernel look_up_bytes(const KernelRequest& request, const PackedFormat& format) {
  std::vector<std::array<T, PerByte>> table(256);
  for (unsigned byte = 0; byte < table.size(); ++byte) {
    for (unsigned i = 0; i < PerByte; ++i)
      table[byte][i] = static_cast<T>(format.value((byte >> (i * format.bits)) % (1U << format.bits)));
  }
  const std::int64_t count = request.inputs[0].count();
  return {[=, threads = threads_for(count, request.threads)](const KernelArgs& args) {
    parallel_ranges(threads, count, [&](std::int64_t begin, std::int64_t end) {
      std::transform(args.input<std::uint8_t>(0) + begin, args.input<std::uint8_t>(0) + end,
                     args.output<std::array<T, PerByte>>() + begin,
                     [numbers = table.data()](std::uint8_t byte) { return numbers[byte]; });
    });
  }};
}

Kernel unpack_kernel(KernelRequest& request) {
  const PackedFormat& format = format_of(request.steps[0].attributes);
  if (format.dtype == DType::float32)
    return (format.bits == 8 ? look_up_bytes<float, 1> : look_up_bytes<float, 2>)(request, format);
  return (format.bits == 4 ? look_up_bytes<std::int8_t, 2> : look_up_bytes<std::int8_t, 4>)(request, format);
}

const PackedFormat& four_bit_format(const Tensor& x, std::string_view function) {
  if (x.dtype() != DType::int8 && x.dtype() != DType::uint8)
    fail<TypeError>("{}: expected int8 or uint8, got {}", function, x.type());
  return packed_format(x.dtype() == DType::int8 ? "int4" : "uint4");
}

}  // namespace

float PackedFormat::value(unsigned code) const {
  const unsigned sign = 1U << (bits - 1);
  if (dtype != DType::float32)
    return static_cast<float>(code) - (dtype == DType::int8 && code >= sign ? 2.0F * sign : 0.0F);
  if (mantissa_bits == 0) return code == 255 ? NAN : std::ldexp(1.0F, static_cast<int>(code) - exponent_bias);

  const unsigned size = code % sign;
  const unsigned one = 1U << mantissa_bits;
  const int exponent = static_cast<int>(size / one);
  float magnitude = std::ldexp(static_cast<float>(size % one + (exponent > 0 ? one : 0)),
                               std::max(exponent, 1) - exponent_bias - mantissa_bits);
  if (specials == Specials::ieee && size >= sign - one) magnitude = size % one == 0 ? INFINITY : NAN;
  if ((specials == Specials::top_is_nan && size == sign - 1) ||
      (specials == Specials::minus_zero_is_nan && code == sign))
    magnitude = NAN;
  return code >= sign ? -magnitude : magnitude;
}

float PackedFormat::largest() const {
  unsigned code = (1U << (bits - 1)) - 1;
  while (!std::isfinite(value(code))) --code;
  return value(code);
}

const PackedFormat& packed_format(std::string_view name) {
  const auto found = std::ranges::find(packed_formats, name, &PackedFormat::name);
  if (found == std::end(packed_formats)) fail("there is no packed format named '{}'", name);
  return *found;
}

Tensor unpack(const Tensor& bytes, const PackedFormat& format) {
  return apply_one(builtin(op::unpack), {bytes}, {attr::format(std::string(format.name))});
}

Tensor round_to(const Tensor& x, const PackedFormat& format, bool saturates) {
  if (format.mantissa_bits == 0) fail<UnsupportedError>("rounding to {} is not supported", format.name);
  const double largest = format.largest();
  const Tensor finite = clamp(cast(x, DType::float32), -2 * largest, 2 * largest);
  const Tensor size = stop_gradient(abs(finite));
  // The logarithm may be off by one next to a power of two, which both steps round to.
  const Tensor exponent = maximum(floor(log(size) / std::numbers::ln2), 1 - format.exponent_bias);
  const Tensor step = pow(2, exponent - format.mantissa_bits);
  const Tensor rounded = finite + stop_gradient(round(finite / step) * step - finite);
  if (format.specials == Specials::none) return where(is_nan(x), -0.0, clamp(rounded, -largest, largest));
  if (saturates) return clamp(rounded, -largest, largest);
  return where(abs(rounded) > largest,
               stop_gradient(rounded) * (format.specials == Specials::ieee ? INFINITY : NAN), rounded);
}

Ops packing_ops() {
  return {{.name = "unpack",
           .summary = "the numbers of 8 bits or fewer that bytes hold",
           .attributes = {required(attr::format)},
           .precision = Precision::unchanged,
           .dtypes = unpacked_dtype,
           .shapes = unpacked_shape,
           .reference = unpack_kernel,
           .gradient = per_input({})}};
}

}  // namespace detail

using namespace detail;

Tensor pack_4bit(const Located<Tensor>& levels) {
  four_bit_format(levels, "pack_4bit");
  if (levels.rank() == 0 || differ(levels.dim(-1) / 2 * 2, levels.dim(-1)))
    fail("pack_4bit: the size of the last axis must be even, got {}", levels.type());
  return bitwise_or(bitwise_and(slice(levels, -1, 0, levels.dim(-1), 2), 15),
                    shift_left(slice(levels, -1, 1, levels.dim(-1), 2), 4));
}

Tensor unpack_4bit(const Located<Tensor>& bytes) {
  return unpack(bytes, four_bit_format(bytes, "unpack_4bit"));
}

}  // namespace engine
