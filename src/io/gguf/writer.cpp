#include "core/integers.hpp"
#include "core/thread_context.hpp"
#include "engine/core/parallel.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "io/bytes.hpp"
#include "io/gguf/blocks.hpp"
#include "kernel/selection.hpp"
#include "ops/shaping.hpp"
#include "trace/mode.hpp"

namespace engine {
namespace detail::gguf {
namespace {

constexpr std::int64_t block_length = 32;

template <class T>
void put_number(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void put_text(std::string& out, std::string_view text) {
  put_number<std::uint64_t>(out, text.size());
  out += text;
}

void put_value(std::string& out, const GgufValue& value) {
  const auto put_type = [&](std::uint32_t type, std::optional<std::uint64_t> length) {
    if (length) put_number(out, array_type);
    put_number(out, type);
    if (length) put_number(out, *length);
  };
  if (const auto* text = std::get_if<std::string>(&value)) {
    put_type(text_type, {});
    put_text(out, *text);
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
    put_type(text_type, texts->size());
    for (const std::string& each : *texts) put_text(out, each);
  } else {
    const Tensor numbers = dense_on_cpu(std::get<Tensor>(value));
    const auto type = std::ranges::find(number_types, numbers.dtype());
    if (type == number_types.end() || numbers.rank() > 1) fail("GGUF has no metadata of {}", numbers.type());
    put_type(type - number_types.begin(),
             numbers.rank() == 1 ? std::optional(numbers.count()) : std::nullopt);
    out += bytes_of(numbers);
  }
}

const TensorFormat& format_for(const FrozenTensor& tensor) {
  const Shape shape = tensor.shape();
  const std::optional<Quantization>& given = tensor.quantization();
  for (const std::uint32_t number : {f32, f16, bf16, q8_0, q4_0}) {
    const TensorFormat& format = tensor_format(number);
    if (shape.empty() || shape.size() > 4 || format.dtype != tensor.elements().dtype()) continue;
    if (!given) return format;
    const Tensor zero_point = given->zero_point.defined() ? given->zero_point : zeros({});
    if (given->bits == format.bits && given->block_size == block_length &&
        shape.axis(given->axis) + 1 == shape.size() && shape.back().value() % block_length == 0 &&
        given->scale.type() ==
            TensorType{DType::float16, with_axis(shape, -1, {shape.back() / block_length})} &&
        zero_point.count() == 1 && zero_point.item<double>() == format.zero_point)
      return format;
  }
  fail<UnsupportedError>("only F32, F16, BF16, Q8_0 and Q4_0 with 1 to 4 axes can be written");
}

/// Q8_0 or Q4_0, where a byte holds the levels i and i + 16.
std::string blocks_of(const FrozenTensor& tensor) {
  const Tensor levels = tensor.elements().contiguous();
  const Tensor scales = tensor.quantization()->scale.contiguous();
  const bool is_packed = tensor.quantization()->bits == 4;
  const auto* from = static_cast<const char*>(levels.data());
  std::string bytes;
  for (const Float16 scale : std::span(static_cast<const Float16*>(scales.data()), scales.count())) {
    put_number(bytes, scale);
    if (!is_packed) bytes.append(from, block_length);
    const auto level = [&](int i) { return from[i / 2] >> (i % 2 * 4) & 15; };
    for (int i = 0; is_packed && i < 16; ++i) bytes += static_cast<char>(level(i) | level(i + 16) << 4);
    from += is_packed ? block_length / 2 : block_length;
  }
  return bytes;
}

/// The value of the largest size gets the lowest level. With 4 bits, a few scales near that one are tried,
/// each fitted to its levels by least squares.
Float16 quantize_block(const float* values, int bits, std::int8_t* levels) {
  const float peak = *std::max_element(values, values + block_length,
                                       [](float a, float b) { return std::abs(a) < std::abs(b); });
  const float most = bits == 4 ? 7 : 127;
  const auto level_of = [&](float value, float inverse) {
    constexpr float rounding = 0x1.8p23F;
    return std::min(std::max(value * inverse, bits == 4 ? -8 : -most), most) + rounding - rounding;
  };
  float scale = bits == 4 ? peak / -8 : std::abs(peak) / most;
  float best_gain = 0;
  for (const float reach : {7.0F, 7.5F, 8.0F, 8.5F}) {
    if (bits != 4 || std::abs(peak) < 1e-30F) break;
    float products = 0;
    float squares = 0;
    for (int i = 0; i < block_length; ++i) {
      const float level = level_of(values[i], -reach / peak);
      products += level * values[i];
      squares += level * level;
    }
    if (products * products / squares > best_gain) {
      best_gain = products * products / squares;
      scale = products / squares;
    }
  }
  const Float16 stored(scale);
  scale = convert<float>(stored);
  if (!std::isfinite(scale) ||
      !std::all_of(values, values + block_length, [](float x) { return std::isfinite(x); }))
    fail("it holds NaN, infinity, or a value too large for a float16 scale");
  for (int i = 0; i < block_length; ++i)
    levels[i] = static_cast<std::int8_t>(level_of(values[i], scale != 0 ? 1 / scale : 0));
  return stored;
}

}  // namespace
}  // namespace detail::gguf

using namespace detail;

void save_gguf(const GgufFile& content, const std::filesystem::path& path) {
  using namespace gguf;
  about_file(path, [&] {
    GgufMetadata metadata = content.metadata;
    metadata.erase("general.alignment");
    std::string header(magic);
    put_number<std::uint32_t>(header, 3);
    put_number<std::uint64_t>(header, content.tensors.size());
    put_number<std::uint64_t>(header, metadata.size());
    for (const auto& [key, value] : metadata) {
      put_text(header, key);
      put_value(header, value);
    }
    std::int64_t offset = 0;
    for (const auto& entry : content.tensors) {
      const TensorFormat& format =
          with_context([&]() -> const TensorFormat& { return format_for(entry.second); },
                       [&] { return fmt::format("tensor '{}'", entry.first); });
      const Shape shape = entry.second.shape();
      put_text(header, entry.first);
      put_number<std::uint32_t>(header, shape.size());
      for (std::size_t axis = shape.size(); axis > 0; --axis) put_number(header, shape[axis - 1].value());
      put_number(header, format.number);
      put_number(header, offset);
      offset += round_up(shape.count().value() / format.block * format.block_bytes, default_alignment);
    }
    AtomicFile file(path);
    const auto write_aligned = [&](std::string_view bytes) {
      file.write(bytes);
      file.write(std::string(-bytes.size() % default_alignment, '\0'));
    };
    write_aligned(header);
    for (const auto& [name, tensor] : content.tensors)
      write_aligned(tensor.quantization() ? blocks_of(tensor) : bytes_of(tensor.elements().contiguous()));
    file.commit();
  });
}

FrozenTensor quantize_for_gguf(const Tensor& values, int bits) {
  using namespace gguf;
  if ((bits != 4 && bits != 8) || values.rank() == 0 || values.dim(-1).value() % block_length != 0)
    fail("GGUF's blocks have 4 or 8 bits and need rows of a multiple of 32, got {} bits for {}", bits,
         values.type());
  const RecorderScope eager(nullptr);
  const Tensor floats = dense_on_cpu(cast(values, DType::float32));
  const Tensor levels = Tensor::empty(values.shape(), DType::int8);
  const Tensor scales =
      Tensor::empty(with_axis(values.shape(), -1, {values.dim(-1) / block_length}), DType::float16);
  const ExecutionOptions* options = thread_context().eager_options;
  parallel_ranges(
      threads_for(values.count(), resolve(options != nullptr ? *options : ExecutionOptions()).threads),
      scales.count(), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i)
          static_cast<Float16*>(scales.data())[i] =
              quantize_block(static_cast<const float*>(floats.data()) + i * block_length, bits,
                             static_cast<std::int8_t*>(levels.data()) + i * block_length);
      });
  const TensorFormat& format = tensor_format(bits == 4 ? q4_0 : q8_0);
  return FrozenTensor(
      bits == 4 ? pack_4bit(cast(levels + 8, DType::uint8)) : levels,
      Quantization{scales, full({}, *format.zero_point, format.dtype), -1, block_length, bits, true});
}

}  // namespace engine
