#include "io/bytes.hpp"

#include <bit>
#include <cstring>

#include "platform/mapping.hpp"

static_assert(std::endian::native == std::endian::little, "tensors are mapped from little-endian files");

namespace engine {
namespace detail {

Tensor SharedBytes::tensor(std::string_view part, const TensorType& type) const {
  if (std::cmp_not_equal(part.size(), byte_size(type))) {
    fail<FileError>("{} needs {} bytes, but the file has {}", type, byte_size(type), part.size());
  }
  const bool aligned = reinterpret_cast<std::uintptr_t>(part.data()) % size_of(type.dtype) == 0;
  if (aligned && type.dtype != DType::boolean) {
    return Tensor::wrap(const_cast<char*>(part.data()), type.dtype, type.shape, {}, owner);
  }
  // A mapped copy leaves the memory once it is prepacked.
  if (const std::shared_ptr<void> mapped = aligned ? nullptr : map_copy(part))
    return Tensor::wrap(mapped.get(), type.dtype, type.shape, {}, mapped);
  Tensor copy = Tensor::empty(type.shape, type.dtype);
  if (type.dtype == DType::boolean) {  // any nonzero byte is true, but a bool must be 0 or 1
    std::ranges::transform(part, static_cast<bool*>(copy.data()), [](char byte) { return byte != 0; });
  } else {
    std::memcpy(copy.data(), part.data(), part.size());
  }
  release_mapped_pages(part);
  return copy;
}

SharedBytes read_bytes(const InputFile& file, std::size_t at_most) {
  const std::size_t count = std::min(at_most, file.size());
  const std::shared_ptr<void> memory = allocate(static_cast<std::int64_t>(count));
  auto* first = static_cast<char*>(memory.get());
  file.read({first, count});
  return {{first, count}, memory};
}

SharedBytes map_file(const std::filesystem::path& path) {
  const InputFile file(path);
  const std::shared_ptr<void> copy = file.map_copy();
  return copy ? SharedBytes{{static_cast<const char*>(copy.get()), file.size()}, copy} : read_bytes(file);
}

}  // namespace detail

using namespace detail;

std::string load_text(const std::filesystem::path& path) {
  return about_file(path, [&] {
    if (std::error_code missing; file_size(path, missing) == 0) {
      announce(path, FileAccess::read);
      return std::string();
    }
    const InputFile file(path);
    std::string text(file.size(), '\0');
    file.read(text);
    if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
    return text;
  });
}

void save_text(std::string_view text, const std::filesystem::path& path) {
  about_file(path, [&] {
    AtomicFile file(path);
    file.write(text);
    file.commit();
  });
}

void require_replaceable(const std::filesystem::path& path) {
  std::error_code missing;
  // Opening a pipe and closing it again would end its reader's input.
  if (is_regular_file(path, missing) || is_directory(path, missing))
    about_file(path, [&] { const AtomicFile trial(path); });
}

}  // namespace engine
