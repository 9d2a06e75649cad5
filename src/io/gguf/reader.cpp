// A header with the metadata and a list of the tensors, and then their bytes. Blocks are taken apart into
// levels, scales and zero points, in a temporary file whose pages leave the memory once they are written.
#include <cstring>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "engine/ops/creation.hpp"
#include "io/formats.hpp"
#include "io/gguf/blocks.hpp"
#include "ops/shaping.hpp"
#include "platform/mapping.hpp"

namespace engine {
namespace detail::gguf {
namespace {

constexpr std::uint64_t max_entries = 1 << 20;
constexpr std::uint64_t max_array_length = 1 << 24;
constexpr std::int64_t max_header_bytes = 1 << 30;
constexpr std::int64_t piece_bytes = 1 << 20;

class HeaderReader {
 public:
  explicit HeaderReader(const InputFile& file) : file_(file) {}

  std::int64_t position() const { return position_; }

  /// The view lasts until the next call.
  std::string_view take(std::uint64_t count) {
    const std::uint64_t left = file_.size() - position_;
    if (count > left)
      fail<FileError>("the header is damaged or cut short: it needs {} more bytes, of {}", count, left);
    if (position_ + count > max_header_bytes) fail<FileError>("the header is larger than 1 GB");
    if (count > unread_.size()) {
      buffer_.resize(std::clamp<std::uint64_t>(piece_bytes, count, left));
      file_.read(buffer_, position_);
      unread_ = buffer_;
    }
    position_ += static_cast<std::int64_t>(count);
    return std::exchange(unread_, unread_.substr(count)).substr(0, count);
  }

  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }
  std::string text() { return std::string(take(number<std::uint64_t>())); }

  std::uint64_t count(std::uint64_t most, std::string_view what) {
    const auto given = number<std::uint64_t>();
    if (given > most) fail<FileError>("{} {} are more than the limit of {}", given, what, most);
    return given;
  }

  GgufValue value() {
    auto type = number<std::uint32_t>();
    if (type == text_type) return text();
    Shape shape;
    if (type == array_type) {
      type = number<std::uint32_t>();
      shape = {count(max_array_length, "items of an array")};
    }
    if (type == text_type) {
      std::vector<std::string> texts;
      while (shape[0] != texts.size()) texts.push_back(text());
      return texts;
    }
    if (type >= number_types.size() || !number_types[type])
      fail<FileError>("{}",
                      type == array_type ? "arrays of arrays are not supported" : "its type is unknown");
    const TensorType numbers{*number_types[type], shape};
    const auto bytes = std::make_shared<std::string>(take(byte_size(numbers)));
    return SharedBytes{*bytes, bytes}.tensor(*bytes, numbers);
  }

 private:
  const InputFile& file_;
  std::string buffer_;
  std::string_view unread_;
  std::int64_t position_ = 0;
};

/// Returns the number of tensors.
std::uint64_t read_metadata(HeaderReader& header, GgufMetadata& metadata) {
  if (header.take(magic.size()) != magic) fail<FileError>("this is not a GGUF file");
  if (const auto version = header.number<std::uint32_t>(); version != 2 && version != 3)
    fail<UnsupportedError>("only the versions 2 and 3 of little-endian GGUF are supported, not {}", version);
  const std::uint64_t tensors = header.count(max_entries, "tensors");
  for (std::uint64_t left = header.count(max_entries, "keys"); left > 0; --left) {
    const std::string key = header.text();
    GgufValue value =
        with_context([&] { return header.value(); }, [&] { return fmt::format("key '{}'", key); });
    if (!metadata.emplace(key, std::move(value)).second) fail<FileError>("the key '{}' occurs twice", key);
  }
  return tensors;
}

std::int64_t alignment_in(const GgufMetadata& metadata) {
  const auto found = metadata.find("general.alignment");
  if (found == metadata.end()) return default_alignment;
  const Tensor* given = std::get_if<Tensor>(&found->second);
  if (given == nullptr || given->type() != TensorType{DType::uint32, {}} || given->item<std::int64_t>() == 0)
    fail<FileError>("general.alignment must be a positive uint32");
  return given->item<std::int64_t>();
}

/// A tensor of the file, and where its parts go.
class StoredTensor {
 public:
  StoredTensor(HeaderReader& header, std::int64_t file_size) {
    const auto rank = header.number<std::uint32_t>();
    if (rank < 1 || rank > 4) fail<FileError>("it has {} axes, and the format allows 1 to 4", rank);
    while (shape_.size() < rank)
      shape_.insert(0, header.count(std::uint64_t{1} << 40, "elements on an axis"));
    format_ = &tensor_format(header.number<std::uint32_t>());
    offset_ =
        static_cast<std::int64_t>(std::min<std::uint64_t>(header.number<std::uint64_t>(), file_size + 1));
    if (shape_.back().value() % format_->block != 0)
      fail<FileError>("its rows of {} are not whole blocks of {}", shape_.back(), format_->block);
    for (const Dim& size : shape_) blocks_ = checked_multiply(blocks_, size.value());
    blocks_ /= format_->block;
  }

  std::int64_t offset() const { return offset_; }
  std::int64_t end() const { return checked_add(offset_, checked_multiply(blocks_, format_->block_bytes)); }

  /// Takes its memory from `used` on, and adds to that.
  void place(std::int64_t& used) {
    const auto add = [&](DType dtype, std::int64_t per_block) {
      const TensorType type{dtype, with_axis(shape_, -1, {shape_.back() / format_->block * per_block})};
      parts_.push_back({type, used, per_block * size_of(dtype)});
      used += round_up(byte_size(type), memory_alignment);
    };
    add(format_->dtype, format_->block / (format_->bits == 4 ? 2 : 1));
    if (format_->is_quantized()) add(has_half_scales() ? DType::float16 : DType::float32, groups());
    if (format_->is_quantized() && !format_->zero_point) add(DType::float32, groups());
  }

  void read(const InputFile& file, std::int64_t data_start, char* memory) const {
    const std::int64_t step = piece_bytes / format_->block_bytes;
    std::string piece;
    for (std::int64_t first = 0; first < blocks_; first += step) {
      const std::int64_t count = std::min(step, blocks_ - first);
      std::array<char*, 3> into{};
      for (std::size_t i = 0; i < parts_.size(); ++i)
        into[i] = memory + parts_[i].offset + first * parts_[i].block_bytes;
      if (format_->is_quantized()) piece.resize(count * format_->block_bytes);
      file.read({format_->is_quantized() ? piece.data() : into[0],
                 static_cast<std::size_t>(count * format_->block_bytes)},
                data_start + offset_ + first * format_->block_bytes);
      if (format_->is_quantized()) take_apart(piece, into);
      for (std::size_t i = 0; i < parts_.size(); ++i)
        release_mapped_pages({into[i], static_cast<std::size_t>(count * parts_[i].block_bytes)});
    }
  }

  FrozenTensor tensor(const std::shared_ptr<void>& memory) const {
    const auto part = [&](std::size_t i) {
      return Tensor::wrap(static_cast<char*>(memory.get()) + parts_[i].offset, parts_[i].type.dtype,
                          parts_[i].type.shape, {}, memory);
    };
    if (!format_->is_quantized()) return FrozenTensor(part(0));
    const Tensor zero_point = format_->zero_point ? full({}, *format_->zero_point, format_->dtype) : part(2);
    return FrozenTensor(part(0), Quantization{part(1), zero_point, -1, format_->group, format_->bits, true});
  }

 private:
  struct Part {
    TensorType type;
    std::int64_t offset;
    std::int64_t block_bytes;
  };

  std::int64_t groups() const { return format_->block / format_->group; }
  bool has_half_scales() const { return groups() == 1; }

  void take_apart(std::string_view bytes, std::array<char*, 3> into) const {
    const auto append = [&](std::size_t part, auto value) {
      std::memcpy(std::exchange(into[part], into[part] + sizeof(value)), &value, sizeof(value));
    };
    const std::int64_t count = groups();
    Block block{};
    for (; !bytes.empty(); bytes.remove_prefix(format_->block_bytes)) {
      format_->decode(reinterpret_cast<const std::uint8_t*>(bytes.data()), block);
      for (std::int64_t group = 0; group < count; ++group) {
        float& scale = block.scales[group];
        if (!format_->zero_point && scale == 0) {  // all its values are the minimum
          std::fill_n(&block.levels[group * format_->group], format_->group, 0);
          scale = block.minima[group] != 0 ? std::abs(block.minima[group]) : 0x1p-24F;
        }
        has_half_scales() ? append(1, Float16(scale)) : append(1, scale);
        if (!format_->zero_point) append(2, block.minima[group] / scale);
      }
      const std::int64_t level_bytes = parts_[0].block_bytes;
      for (std::int64_t run = 0; format_->bits == 4 && run < level_bytes; run += 16) {
        std::array<std::uint8_t, 16> packed;
        for (int i = 0; i < 16; ++i)
          packed[i] = block.levels[2 * (run + i)] | block.levels[2 * (run + i) + 1] << 4;
        append(0, packed);
      }
      if (format_->bits != 4) into[0] = std::copy_n(block.levels.begin(), level_bytes, into[0]);
    }
  }

  Shape shape_;
  const TensorFormat* format_;
  std::int64_t offset_;
  std::int64_t blocks_ = 1;
  std::vector<Part> parts_;
};

using NamedStored = std::pair<std::string, StoredTensor>;

std::vector<NamedStored> read_tensor_list(HeaderReader& header, std::uint64_t count, std::int64_t file_size) {
  std::vector<NamedStored> all;
  while (all.size() < count) {
    const std::string name = header.text();
    with_context([&] { all.emplace_back(name, StoredTensor(header, file_size)); },
                 [&] { return fmt::format("tensor '{}'", name); });
  }
  std::ranges::sort(
      all, {}, [](const NamedStored& each) { return std::pair(each.second.offset(), each.second.end()); });
  const auto first = std::ranges::adjacent_find(
      all, [](const NamedStored& a, const NamedStored& b) { return a.second.end() > b.second.offset(); });
  if (first != all.end() && first->second.end() <= file_size)
    fail<FileError>("the tensors '{}' and '{}' overlap", first->first, first[1].first);
  return all;
}

GgufFile read_file(const std::filesystem::path& path) {
  const InputFile file(path);
  const auto file_size = static_cast<std::int64_t>(file.size());
  HeaderReader header(file);
  GgufFile content;
  std::vector<NamedStored> stored =
      read_tensor_list(header, read_metadata(header, content.metadata), file_size);
  const std::int64_t data_start = round_up(header.position(), alignment_in(content.metadata));
  std::int64_t bytes = 0;
  for (auto& [name, tensor] : stored) {
    if (tensor.end() > file_size - data_start)
      fail<FileError>("the tensor '{}' ends beyond the file, which may be cut short", name);
    tensor.place(bytes);
  }
  std::shared_ptr<void> memory = map_temporary_file(bytes);
  if (!memory) memory = allocate(std::max<std::int64_t>(bytes, 1));
  parallel_for(threads_for(bytes / 64, available_threads()), std::ssize(stored), [&](std::int64_t i, int) {
    stored[i].second.read(file, data_start, static_cast<char*>(memory.get()));
  });
  release_mapped_pages({static_cast<const char*>(memory.get()), static_cast<std::size_t>(bytes)});
  for (const auto& [name, tensor] : stored) {
    if (!content.tensors.emplace(name, tensor.tensor(memory)).second)
      fail<FileError>("two tensors are named '{}'", name);
  }
  return content;
}

}  // namespace
}  // namespace detail::gguf

using namespace detail;

GgufFile load_gguf(const std::filesystem::path& path) {
  return about_file(path, [&] { return gguf::read_file(path); });
}

GgufMetadata load_gguf_metadata(const std::filesystem::path& path) {
  return about_file(path, [&] {
    const InputFile file(path);
    gguf::HeaderReader header(file);
    GgufMetadata metadata;
    gguf::read_metadata(header, metadata);
    return metadata;
  });
}

TensorFile detail::read_gguf_tensors(const std::filesystem::path& path) {
  const GgufFile file = gguf::read_file(path);
  TensorFile content;
  for (const auto& [name, tensor] : file.tensors)
    content.tensors[name] = tensor.quantization() ? tensor.values() : tensor.elements().clone();
  for (const auto& [key, value] : file.metadata) {
    if (const auto* text = std::get_if<std::string>(&value)) content.metadata[key] = *text;
    if (const auto* number = std::get_if<Tensor>(&value); number != nullptr && number->rank() == 0)
      content.metadata[key] = is_floating(number->dtype()) ? fmt::to_string(number->item<float>())
                                                           : fmt::to_string(number->item<std::int64_t>());
  }
  return content;
}

}  // namespace engine
