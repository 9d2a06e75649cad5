// An 8-byte length, a JSON header of that length, and the tensors' bytes.
#include <zlib.h>

#include <array>
#include <cstring>

#include "core/integers.hpp"
#include "core/tensor_detail.hpp"
#include "io/formats.hpp"
#include "io/json/json.hpp"

namespace engine::detail {
namespace {

constexpr std::size_t length_bytes = 8;
constexpr std::size_t max_header_bytes = 100'000'000;  // the format's own limit
constexpr std::string_view metadata_key = "__metadata__";
constexpr const char* checksum_key = "engine.crc32";

// In the order of DType.
constexpr std::array<std::string_view, 13> dtype_names{"BOOL", "I8",  "I16", "I32",  "I64", "U8", "U16",
                                                       "U32",  "U64", "F16", "BF16", "F32", "F64"};

/// Covers the content, not its arrangement, so that it survives a rewrite by another safetensors library.
std::string checksum(const TensorFile& content) {
  uLong crc = 0;
  const auto add = [&](std::string_view bytes) {
    if (!bytes.empty()) crc = crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  };
  for (const auto& [key, value] : content.metadata) {
    if (key.starts_with("engine.") && key != checksum_key) add(value);
  }
  for (const auto& [name, tensor] : content.tensors) {
    add(name);
    add(to_string(tensor.type()));
    add(bytes_of(tensor));
  }
  return fmt::format("{:08x}", crc);
}

std::size_t header_length(std::string_view start, std::size_t file_size) {
  std::uint64_t length = 0;
  if (file_size > length_bytes) std::memcpy(&length, start.data(), length_bytes);
  if (length == 0 || length > std::min(max_header_bytes, file_size - length_bytes))
    fail<FileError>("this is not a safetensors file, or it is cut short: its header claims {} bytes", length);
  return length;
}

std::map<std::string, std::string> metadata_in(const Json& header) {
  const Json::object_t& entries = as_object(header, "the header");
  const auto found = entries.find(std::string(metadata_key));
  std::map<std::string, std::string> metadata;
  if (found == entries.end() || found->second.is_null()) return metadata;
  for (const auto& [key, value] : as_object(found->second, metadata_key))
    metadata[key] = as_string(value, key);
  return metadata;
}

struct Entry {
  std::string_view name;
  TensorType type;
  std::int64_t begin;
  std::int64_t end;
};

template <class Body>
auto about_tensor(std::string_view name, const Body& body) {
  return with_context(body, [&] { return fmt::format("tensor '{}'", name); });
}

Entry read_entry(std::string_view name, const Json& entry, std::int64_t data_bytes) {
  const std::string& dtype = as_string(member(entry, "dtype"), "the dtype");
  const auto known = std::ranges::find(dtype_names, dtype);
  if (known == dtype_names.end()) fail<UnsupportedError>("the dtype {} is not supported", dtype);
  TensorType type{static_cast<DType>(known - dtype_names.begin()), {}};
  for (const Json& size : as_array(member(entry, "shape"), "the shape"))
    type.shape.push_back(as_integer(size, "a size"));

  const Json::array_t& offsets = as_array(member(entry, "data_offsets"), "data_offsets");
  if (offsets.size() != 2) fail<FileError>("data_offsets must be a start and an end");
  const std::int64_t begin = as_integer(offsets[0], "an offset");
  const std::int64_t end = as_integer(offsets[1], "an offset");
  if (begin < 0 || end < begin || end > data_bytes) {
    fail<FileError>("bytes {} to {} lie outside the {} bytes of data; the file may be cut short", begin, end,
                    data_bytes);
  }
  return {name, type, begin, end};
}

void require_disjoint(std::vector<Entry> entries) {
  std::erase_if(entries, [](const Entry& entry) { return entry.begin == entry.end; });
  std::ranges::stable_sort(entries, {}, &Entry::begin);
  const auto first =
      std::ranges::adjacent_find(entries, [](const Entry& a, const Entry& b) { return a.end > b.begin; });
  if (first != entries.end())
    fail<FileError>("the tensors '{}' and '{}' overlap", first->name, first[1].name);
}

}  // namespace

std::map<std::string, std::string> read_safetensors_metadata(const std::filesystem::path& path) {
  const InputFile file(path);
  const std::size_t length = header_length(read_bytes(file, length_bytes).bytes, file.size());
  return metadata_in(JsonDocument(read_bytes(file, length_bytes + length).bytes.substr(length_bytes)).root());
}

TensorFile read_safetensors(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  const std::size_t length = header_length(file.bytes, file.bytes.size());
  const JsonDocument header(file.bytes.substr(length_bytes, length));
  const std::string_view data = file.bytes.substr(length_bytes + length);

  TensorFile content{{}, metadata_in(header.root())};
  std::vector<Entry> entries;
  for (const auto& item : as_object(header.root(), "the header")) {
    if (item.first == metadata_key) continue;
    entries.push_back(
        about_tensor(item.first, [&] { return read_entry(item.first, item.second, std::ssize(data)); }));
  }
  require_disjoint(entries);
  for (const Entry& entry : entries) {
    content.tensors.emplace(entry.name, about_tensor(entry.name, [&] {
                              return file.tensor(data.substr(entry.begin, entry.end - entry.begin),
                                                 entry.type);
                            }));
  }
  const auto stored = content.metadata.extract(checksum_key);
  if (stored && stored.mapped() != checksum(content)) {
    fail<FileError>(
        "the checksum does not match, so the file is damaged; if it was edited on purpose, remove '{}' from "
        "its metadata",
        checksum_key);
  }
  return content;
}

void write_safetensors(const std::filesystem::path& path, const TensorFile& content) {
  TensorFile dense = content;
  if (dense.tensors.contains(std::string(metadata_key))) fail("a tensor cannot be named '{}'", metadata_key);
  for (auto& [name, tensor] : dense.tensors) tensor = dense_on_cpu(tensor);
  dense.metadata[checksum_key] = checksum(dense);

  // The format allows no gaps, so wide elements go first: then every tensor is aligned for mapping.
  std::vector<std::pair<std::string, Tensor>> entries(dense.tensors.begin(), dense.tensors.end());
  std::ranges::stable_sort(entries, std::greater(),
                           [](const auto& entry) { return size_of(entry.second.dtype()); });

  std::string header =
      fmt::format("{{\"{}\":{{{}}}", metadata_key, join(dense.metadata, [](const auto& entry) {
                    return fmt::format("{}:{}", json_string(entry.first), json_string(entry.second));
                  }));
  std::int64_t offset = 0;
  for (const auto& [name, tensor] : entries) {
    const std::int64_t begin = std::exchange(offset, offset + byte_size(tensor.type()));
    header +=
        fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", json_string(name),
                    dtype_names[static_cast<std::size_t>(tensor.dtype())], tensor.shape(), begin, offset);
  }
  header += '}';
  const std::uint64_t length = round_up(std::ssize(header) + 8, memory_alignment) - 8;
  if (length > max_header_bytes)
    fail("the header needs {} bytes, and the format allows {}", length, max_header_bytes);
  header.resize(length, ' ');

  AtomicFile file(path);
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(header);
  for (const auto& [name, tensor] : entries) file.write(bytes_of(tensor));
  file.commit();
}

}  // namespace engine::detail
