// MindSpore's checkpoint, in proto2, perhaps followed by a checksum:
//   Checkpoint { repeated Value value = 1; }
//   Value      { string tag = 1; oneof { Tensor tensor = 2; MapTensor map_tensor = 3; } }
#include <zlib.h>

#include "core/tensor_detail.hpp"
#include "io/formats.hpp"
#include "io/protobuf/tensor_message.hpp"
#include "io/protobuf/wire.hpp"

namespace engine::detail {
namespace {

constexpr std::string_view trailer_mark = "crc_num";
constexpr std::string_view text_type = "str";
constexpr std::string_view random_state_tag = "random_op";

uLong extend_crc(uLong crc, std::string_view bytes) {
  return crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

/// The mark, then the checksum as ten big-endian bytes.
std::string trailer(uLong crc) {
  std::string bytes = std::string(trailer_mark) + std::string(6, '\0');
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(crc >> shift);
  return bytes;
}

std::string_view verify_and_strip_trailer(std::string_view bytes) {
  const std::size_t length = trailer(0).size();
  if (bytes.size() < length || !bytes.substr(bytes.size() - length).starts_with(trailer_mark)) return bytes;
  const std::string_view body = bytes.substr(0, bytes.size() - length);
  if (!bytes.ends_with(trailer(extend_crc(0, body))))
    fail<FileError>("the checksum does not match, so the file is damaged");
  return body;
}

/// A large tensor is cut into consecutive values, each with the whole tensor's type.
struct Entry {
  std::string_view tag;
  std::vector<TensorMessage> slices;

  Tensor tensor(const SharedBytes& file) const {
    if (slices[0].type == "Int4") fail<UnsupportedError>("sub-byte element types are not supported");
    const TensorType type = slices[0].tensor_type();
    validate(type);
    if (slices.size() == 1) return file.tensor(slices[0].content, type);
    const auto joined = std::make_shared<std::string>();
    for (const TensorMessage& slice : slices) {
      if (slice.dims != slices[0].dims || slice.type != slices[0].type)
        fail<FileError>("its slices differ in type");
      *joined += slice.content;
    }
    return SharedBytes{*joined, joined}.tensor(*joined, type);
  }
};

std::vector<Entry> parse_entries(std::string_view bytes) {
  std::vector<Entry> entries;
  for (Fields values(bytes); values.next();) {
    if (values.number() != 1) continue;
    std::string_view tag;
    std::optional<TensorMessage> slice;
    for (Fields fields(values.bytes()); fields.next();) {
      if (fields.number() == 1) tag = fields.bytes();
      if (fields.number() == 2) slice = TensorMessage::parse(fields.bytes());
      if (fields.number() == 3) fail<UnsupportedError>("'{}' is a map tensor, which is not supported", tag);
    }
    if (!slice) fail<FileError>("this is not a MindSpore checkpoint: an entry has no tensor");
    if (entries.empty() || entries.back().tag != tag) entries.push_back({tag, {}});
    entries.back().slices.push_back(std::move(*slice));
  }
  if (entries.empty() && !bytes.empty())
    fail<FileError>("this is not a MindSpore checkpoint, or it is encrypted: it has no entries");
  return entries;
}

// Texts are UTF-32. Ours are ASCII, and we have no use for anybody else's.

std::string widened(std::string_view ascii) {
  std::string wide;
  for (const char c : ascii) wide.append({c, 0, 0, 0});
  return wide;
}

std::string narrowed(std::string_view wide) {
  std::string ascii;
  for (std::size_t i = 0; i < wide.size(); i += sizeof(char32_t)) ascii += wide[i];
  return ascii;
}

}  // namespace

TensorFile read_ckpt(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  const std::string_view body = verify_and_strip_trailer(file.bytes);
  TensorFile content;
  for (const Entry& entry : parse_protobuf("a MindSpore checkpoint", [&] { return parse_entries(body); })) {
    const std::string name(entry.tag);
    if (entry.slices[0].type == text_type) {
      if (name.starts_with("engine.")) content.metadata[name] = narrowed(entry.slices[0].content);
    } else if (name != random_state_tag) {
      if (content.tensors.contains(name)) fail<FileError>("two entries are named '{}'", name);
      content.tensors[name] =
          with_context([&] { return entry.tensor(file); }, [&] { return fmt::format("tensor '{}'", name); });
    }
  }
  return content;
}

void write_ckpt(const std::filesystem::path& path, const TensorFile& content, std::size_t slice_bytes) {
  AtomicFile file(path);
  uLong crc = 0;
  const auto write_value = [&](const std::string& tag, const TensorMessage& tensor) {
    std::string message;
    {
      protozero::pbf_writer checkpoint(message);
      protozero::pbf_writer value(checkpoint, 1);
      value.add_string(1, tag);
      tensor.write(value, 2);
    }
    crc = extend_crc(crc, message);
    file.write(message);
  };
  for (const auto& [name, tensor] : content.tensors) {
    if (name == random_state_tag) fail("a tensor cannot be named '{}'", name);
    const Tensor dense = dense_on_cpu(tensor);
    TensorMessage slice = TensorMessage::of(dense);
    std::string_view rest = slice.content;
    do {
      slice.content = rest.substr(0, slice_bytes);
      rest.remove_prefix(slice.content.size());
      write_value(name, slice);
    } while (!rest.empty());
  }
  for (const auto& [name, text] : content.metadata)
    write_value(name, {{0}, std::string(text_type), widened(text)});
  file.write(trailer(crc));
  file.commit();
}

}  // namespace engine::detail
