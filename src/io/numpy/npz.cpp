// A zip archive of .npy files.
#include <zip.h>

#include <array>
#include <deque>

#include "core/tensor_detail.hpp"
#include "core/text.hpp"
#include "io/formats.hpp"
#include "io/numpy/npy.hpp"

namespace engine::detail {
namespace {

template <class T, auto Release>
using Owned = std::unique_ptr<T, decltype([](T* handle) { Release(handle); })>;

/// An archive in memory: the given bytes, or a new one.
class Archive {
 public:
  explicit Archive(std::string_view bytes)
      : source_(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr)) {
    zip_error_t error;
    zip_error_init(&error);
    if (source_)
      zip_.reset(zip_open_from_source(source_.get(), bytes.empty() ? ZIP_TRUNCATE : ZIP_RDONLY, &error));
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    if (!zip_) fail<FileError>("this is not an .npz archive, or it is cut short ({})", reason);
    zip_source_keep(source_.get());  // the archive took our reference
  }

  zip_t* get() const { return zip_.get(); }

  void require(bool succeeded) const {
    if (!succeeded) fail<FileError>("{}", zip_strerror(get()));
  }

  void write_to(AtomicFile& file) {
    require(zip_close(get()) == 0);
    static_cast<void>(zip_.release());
    std::string chunk(1 << 20, '\0');
    zip_int64_t count = zip_source_open(source_.get());
    while (count >= 0 && (count = zip_source_read(source_.get(), chunk.data(), chunk.size())) > 0)
      file.write({chunk.data(), static_cast<std::size_t>(count)});
    if (count < 0) fail<FileError>("{}", zip_error_strerror(zip_source_error(source_.get())));
  }

 private:
  Owned<zip_source_t, zip_source_free> source_;
  Owned<zip_t, zip_discard> zip_;
};

SharedBytes read_member(const Archive& archive, const zip_stat_t& member, std::size_t archive_bytes) {
  constexpr std::uint64_t best_deflate_ratio = 1032;
  if (member.size / best_deflate_ratio > archive_bytes)
    fail<FileError>("it claims {} bytes, more than the archive can hold", member.size);
  const auto size = static_cast<std::int64_t>(member.size);
  const std::shared_ptr<void> memory = allocate(size + 1);
  const Owned<zip_file_t, zip_fclose> file(zip_fopen_index(archive.get(), member.index, 0));
  archive.require(file != nullptr);
  // Asking for one byte more reaches the end, where the CRC is checked.
  std::int64_t filled = 0;
  for (zip_int64_t count = 1; count > 0 && filled <= size; filled += count) {
    count = zip_fread(file.get(), static_cast<char*>(memory.get()) + filled, size + 1 - filled);
    if (count < 0) fail<FileError>("the archive is damaged ({})", zip_file_strerror(file.get()));
  }
  if (filled != size) fail<FileError>("the archive is damaged: a member does not have its stated size");
  return {{static_cast<const char*>(memory.get()), static_cast<std::size_t>(size)}, memory};
}

/// NumPy reads a member only when asked, so archives often hold names, notes and the like beside the numbers.
void add_member(TensorFile& content, const std::string& name, const SharedBytes& member, bool is_named_npy) {
  try {
    if (!is_named_npy && !is_npy(member.bytes)) fail<UnsupportedError>("this is not a NumPy array");
    content.tensors.emplace(name, decode_npy(member));
  } catch (const UnsupportedError& error) {
    content.skipped[name] = error.what();
  }
}

}  // namespace

TensorFile read_npz(const std::filesystem::path& path) {
  const SharedBytes file = read_bytes(InputFile(path));
  const Archive archive(file.bytes);
  TensorFile content;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member;
    archive.require(zip_stat_index(archive.get(), index, 0, &member) == 0);
    std::string name = member.name;
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;  // what archivers add
    const bool is_named_npy = lower_case(name).ends_with(".npy");
    if (is_named_npy) name.resize(name.size() - 4);
    if (content.tensors.contains(name)) fail<FileError>("the archive has two arrays named '{}'", name);
    with_context(
        [&] { add_member(content, name, read_member(archive, member, file.bytes.size()), is_named_npy); },
        [&] { return fmt::format("array '{}'", name); });
  }
  return content;
}

void write_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  std::deque<NpyParts> members;  // libzip reads them when the archive closes
  Archive archive({});
  for (const auto& [name, tensor] : tensors) {
    if (name.find('\0') != std::string::npos || name.starts_with('/') ||
        name.find("../") != std::string::npos) {
      fail("the name '{}' would be a path outside the archive", name);
    }
    NpyParts& parts = members.emplace_back(encode_npy(tensor));
    const std::array<zip_buffer_fragment_t, 2> fragments{
        {{reinterpret_cast<zip_uint8_t*>(parts.header.data()), parts.header.size()},
         {static_cast<zip_uint8_t*>(parts.payload.data()), bytes_of(parts.payload).size()}}};
    Owned<zip_source_t, zip_source_free> source(
        zip_source_buffer_fragment(archive.get(), fragments.data(), fragments.size(), 0));
    const zip_int64_t index =
        source ? zip_file_add(archive.get(), (name + ".npy").c_str(), source.get(), ZIP_FL_ENC_UTF_8) : -1;
    archive.require(index >= 0);
    static_cast<void>(source.release());
    archive.require(zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  AtomicFile file(path);
  if (tensors.empty()) {  // libzip writes nothing for an archive without members
    file.write(std::string("PK\x05\x06").append(18, '\0'));
  } else {
    archive.write_to(file);
  }
  file.commit();
}

}  // namespace engine::detail
