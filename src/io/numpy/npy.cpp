#include "io/numpy/npy.hpp"

#include <charconv>
#include <cstring>

#include "core/integers.hpp"
#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "core/text.hpp"

namespace engine::detail {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

std::string type_code(DType dtype) {
  const char kind = dtype == DType::boolean ? 'b' : is_floating(dtype) ? 'f' : is_unsigned(dtype) ? 'u' : 'i';
  return fmt::format("{}{}", kind, size_of(dtype));
}

/// The header is a Python dict literal. Returns what follows `key` and its colon.
std::string_view field(std::string_view header, std::string_view key) {
  std::size_t at = header.find(key);
  if (at != std::string_view::npos) at = header.find(':', at);
  if (at != std::string_view::npos) at = header.find_first_not_of(" \t\r\n", at + 1);
  if (at == std::string_view::npos) fail<FileError>("the .npy header has no '{}'", key);
  return header.substr(at);
}

std::string_view read_descriptor(std::string_view header) {
  const std::string_view text = field(header, "descr");
  if (text[0] != '\'' && text[0] != '"') fail<UnsupportedError>("structured NumPy arrays are not supported");
  return text.substr(1, text.find(text[0], 1) - 1);
}

DType read_dtype(std::string_view descriptor) {
  const std::string_view code =
      descriptor.substr(std::min(descriptor.find_first_not_of("<>|="), descriptor.size()));
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (dtype != DType::bfloat16 && code == type_code(dtype)) return dtype;
  }
  fail<UnsupportedError>(
      "the NumPy type '{}' is not supported; only booleans, integers and floats up to 64 bits are",
      descriptor.substr(0, 40));
}

Ints read_sizes(std::string_view header) {
  const std::string_view text = field(header, "shape");
  const std::size_t close = text.find(')');
  if (text[0] != '(' || close == std::string_view::npos) fail<FileError>("the .npy shape is not a tuple");
  Ints sizes;
  for (const char *at = text.data() + 1, *end = text.data() + close; at != end;) {
    if (*at == ' ' || *at == ',' || *at == 'L') {  // Python 2 wrote "3L"
      ++at;
      continue;
    }
    sizes.push_back(0);
    const auto [next, error] = std::from_chars(at, end, sizes.back());
    if (error != std::errc() || sizes.size() > max_rank) {
      fail<FileError>("the .npy shape {:.200} is not a list of up to {} sizes", text.substr(0, close + 1),
                      max_rank);
    }
    at = next;
  }
  return sizes;
}

Tensor with_bytes_swapped(const Tensor& tensor) {
  Tensor swapped = tensor.clone();
  const std::int64_t size = size_of(tensor.dtype());
  auto* element = static_cast<std::byte*>(swapped.data());
  for (std::int64_t left = tensor.count(); left > 0; --left, element += size)
    std::reverse(element, element + size);
  return swapped;
}

}  // namespace

NpyParts encode_npy(const Tensor& tensor) {
  const DType dtype = tensor.dtype() == DType::bfloat16 ? DType::float32 : tensor.dtype();
  std::string fields = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   size_of(dtype) == 1 ? '|' : '<', type_code(dtype), join(tensor.shape()),
                                   tensor.rank() == 1 ? "," : "");
  constexpr std::int64_t preamble = 10;
  const std::int64_t length = round_up(preamble + std::ssize(fields) + 1, 64) - preamble;
  fields.resize(length - 1, ' ');
  return {fmt::format("{}\x01{}{}{}{}\n", magic, '\0', static_cast<char>(length),
                      static_cast<char>(length >> 8), fields),
          cast_on_cpu(tensor, dtype)};
}

bool is_npy(std::string_view bytes) { return bytes.starts_with(magic) && bytes.size() >= 12; }

Tensor decode_npy(const SharedBytes& file) {
  const std::string_view bytes = file.bytes;
  if (!is_npy(bytes)) fail<FileError>("this is not a NumPy .npy file");
  const int version = static_cast<unsigned char>(bytes[6]);
  if (version < 1 || version > 3) fail<UnsupportedError>(".npy version {} is not supported", version);
  const std::size_t start = version == 1 ? 10 : 12;
  std::size_t length = 0;
  std::memcpy(&length, bytes.data() + 8, start - 8);
  if (length > bytes.size() - start) fail<FileError>("the .npy header is cut short");

  const std::string_view header = bytes.substr(start, length);
  const std::string_view descriptor = read_descriptor(header);
  const TensorType type{read_dtype(descriptor), read_sizes(header)};
  Tensor tensor = file.tensor(bytes.substr(start + length, byte_size(type)), type);
  if (descriptor.starts_with('>')) tensor = with_bytes_swapped(tensor);

  const std::string_view fortran_order = field(header, "fortran_order");
  if (fortran_order.starts_with("False")) return tensor;
  if (!fortran_order.starts_with("True")) fail<FileError>("the .npy fortran_order is neither True nor False");
  Ints order;
  for (std::size_t axis = tensor.rank(); axis-- > 0;) order.push_back(static_cast<std::int64_t>(axis));
  return view_of(tensor, type.shape, strides_in_order(type.shape.sizes(), order)).contiguous();
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const NpyParts parts = encode_npy(tensor);
  AtomicFile file(path);
  file.write(parts.header);
  file.write(bytes_of(parts.payload));
  file.commit();
}

}  // namespace engine::detail
