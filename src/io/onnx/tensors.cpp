#include <array>
#include <bit>
#include <charconv>
#include <numeric>

#include "core/tensor_detail.hpp"
#include "engine/ops/movement.hpp"
#include "io/external_data.hpp"
#include "io/formats.hpp"
#include "io/onnx/proto.hpp"
#include "io/protobuf/wire.hpp"

namespace engine::detail {
namespace onnx {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t first_packed_code = 17;
constexpr std::array<std::string_view, 10> packed_names{
    "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",
    "int4",         "float4e2m1",     "float8e8m0", "uint2",          "int2"};

/// ONNX packs a tensor as a whole. If its rows end within a byte, the bytes can only be a vector.
TensorType packed_type(Shape shape, const PackedFormat& format) {
  const std::int64_t per_byte = format.per_byte();
  if (per_byte == 1) return {format.stored(), shape};
  if (shape.empty() || shape.back().value() % per_byte != 0) shape = {shape.count() + (per_byte - 1)};
  shape.back() = shape.back() / per_byte;
  return {format.stored(), shape};
}

/// The elements of a tensor that has no raw bytes. Half floats are stored as the integers of their bits.
struct TypedData {
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<std::int64_t> integers;

  Tensor tensor(const TensorType& type) const {
    const std::size_t count = type.dtype == DType::float32   ? floats.size()
                              : type.dtype == DType::float64 ? doubles.size()
                                                             : integers.size();
    if (type.shape.count() != count)
      fail<FileError>("{} needs {} values, but the file has {}", type, type.shape.count(), count);
    if (type.dtype == DType::float32) return Tensor::from(floats, type.shape);
    if (type.dtype == DType::float64) return Tensor::from(doubles, type.shape);
    const Tensor narrowed =
        cast_on_cpu(Tensor::from(integers, type.shape), is_half(type.dtype) ? DType::uint16 : type.dtype);
    return Tensor::wrap(narrowed.data(), type.dtype, type.shape, {}, storage_of(narrowed));
  }
};

}  // namespace

DType dtype_from_code(std::int64_t code) {
  switch (code) {
    case 1: return DType::float32;
    case 2: return DType::uint8;
    case 3: return DType::int8;
    case 4: return DType::uint16;
    case 5: return DType::int16;
    case 6: return DType::int32;
    case 7: return DType::int64;
    case 9: return DType::boolean;
    case 10: return DType::float16;
    case 11: return DType::float64;
    case 12: return DType::uint32;
    case 13: return DType::uint64;
    case 16: return DType::bfloat16;
    case 8: fail<UnsupportedError>("string tensors are not supported");
    case 14:
    case 15: fail<UnsupportedError>("complex tensors are not supported");
    default:
      if (code <= 0) fail<FileError>("a tensor has no element type");
      fail<UnsupportedError>("the element type {} of ONNX is not supported here", code);
  }
}

ElementType element_type(std::int64_t code) {
  if (code < first_packed_code || code - first_packed_code >= std::ssize(packed_names))
    return {dtype_from_code(code)};
  const PackedFormat& format = packed_format(packed_names[code - first_packed_code]);
  return {format.dtype, &format};
}

std::int64_t code_of(const PackedFormat& format) {
  return first_packed_code + (std::ranges::find(packed_names, format.name) - packed_names.begin());
}

Tensor Decoded::value() const {
  if (format == nullptr) return tensor;
  const Tensor all = unpack(tensor, *format);
  return all.shape() == Shape(sizes) ? all : reshape(slice(all, 0, 0, Shape(sizes).count()), sizes);
}

Decoded TensorDecoder::decode(std::string_view message) {
  std::string_view name;
  std::vector<std::int64_t> sizes;
  std::int64_t code = 0;
  std::optional<std::string_view> raw;
  TypedData typed;
  Strings texts;
  std::map<std::string_view, std::string_view> external;
  bool is_external = false;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case 1: fields.append_to(sizes); break;
      case 2: code = fields.integer(); break;
      case 4: fields.append_to(typed.floats); break;
      case 5:
      case 7:
      case 11: fields.append_to(typed.integers); break;
      case 6: texts.emplace_back(fields.bytes()); break;
      case 8: name = fields.bytes(); break;
      case 9: raw = fields.bytes(); break;
      case 10: fields.append_to(typed.doubles); break;
      case 13: add_entry(fields.bytes(), external); break;
      case 14: is_external = fields.integer() == 1; break;
      default: break;
    }
  }
  const auto read = [&] {
    if (code == string_code) {
      typed.integers.resize(texts.size());
      std::iota(typed.integers.begin(), typed.integers.end(), 0);
      const TensorType type{DType::int64, Ints(sizes)};
      validate(type);
      return Decoded{
          .name = name, .tensor = typed.tensor(type), .labels = std::make_shared<Strings>(std::move(texts))};
    }
    const auto [dtype, format] = element_type(code);
    TensorType type{dtype, Ints(sizes)};
    validate(type);
    if (format != nullptr) type = packed_type(type.shape, *format);
    return Decoded{name,
                   is_external ? read_external(external, type)
                   : raw       ? file_.tensor(*raw, type)
                               : typed.tensor(type),
                   format, Ints(sizes)};
  };
  return with_context(read, [&] { return fmt::format("tensor '{}'", name); });
}

Tensor TensorDecoder::read_external(const std::map<std::string_view, std::string_view>& entries,
                                    const TensorType& type) {
  if (byte_size(type) == 0) return Tensor::empty(type.shape, type.dtype);
  const auto number = [&](std::string_view key, std::size_t otherwise) {
    const auto entry = entries.find(key);
    if (entry == entries.end()) return otherwise;
    const std::string_view text = entry->second;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), otherwise);
    if (error != std::errc() || end != text.data() + text.size())
      fail<FileError>("the external data's {} '{}' is not a number", key, text);
    return otherwise;
  };
  const std::string_view location = entries.contains("location") ? entries.at("location") : "";
  SharedBytes& file = external_files_[location];
  if (!file.owner) {
    const fs::path found = locate_external_file(path_, location);
    file = about_file(found, [&] { return map_file(found); });
  }
  const std::size_t offset = std::min(number("offset", 0), file.bytes.size());
  return about_file(location, [&] {
    return file.tensor(file.bytes.substr(offset, number("length", byte_size(type))), type);
  });
}

}  // namespace onnx

Tensor read_onnx_tensor(const std::filesystem::path& path) {
  onnx::TensorDecoder decoder(path);
  return parse_protobuf("an ONNX tensor", [&] {
    const onnx::Decoded decoded = decoder.decode(decoder.bytes());
    if (decoded.labels) fail<UnsupportedError>("string tensors are not supported");
    return decoded.value().clone();
  });
}

}  // namespace engine::detail
