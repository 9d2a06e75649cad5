// Two zero bytes, a type code, the rank, a 32-bit size per axis, and the elements. All is big-endian.
#include <algorithm>

#include "core/tensor_detail.hpp"
#include "engine/io/tensor_files.hpp"
#include "io/bytes.hpp"
#include "platform/gzip.hpp"

namespace engine {

using namespace detail;

namespace {

/// zlib reads a file that is not compressed as it is.
class GzipReader {
 public:
  explicit GzipReader(const std::filesystem::path& path) : file_(open_gzip(path), gzclose) {
    if (!file_) fail<FileError>("cannot open the file");
  }

  /// Fewer only at the end. Memory grows with what arrives, not with what a header claims.
  std::string read(std::int64_t count) {
    std::string bytes;
    for (int got = 1; got > 0 && std::ssize(bytes) < count;) {
      const std::size_t known = bytes.size();
      const auto wanted = static_cast<unsigned>(std::min<std::int64_t>(count - std::ssize(bytes), 1 << 20));
      bytes.resize(known + wanted);
      got = gzread(file_.get(), &bytes[known], wanted);
      int code = Z_OK;
      gzerror(file_.get(), &code);
      if (code != Z_OK)
        fail<FileError>("the compressed data is {}", code == Z_BUF_ERROR ? "cut short" : "damaged");
      bytes.resize(known + got);
    }
    return bytes;
  }

 private:
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

Tensor read_elements(GzipReader& file, const TensorType& type) {
  const std::int64_t size = byte_size(type);
  const auto bytes = std::make_shared<std::string>(file.read(size));
  if (std::ssize(*bytes) < size)
    fail<FileError>("the file is cut short: {} needs {} bytes, but {} are left", type, size, bytes->size());
  const std::int64_t width = size_of(type.dtype);
  for (auto element = bytes->begin(); width > 1 && element != bytes->end(); element += width)
    std::reverse(element, element + width);
  return SharedBytes{*bytes, bytes}.tensor(*bytes, type);
}

Tensor read_idx(const std::filesystem::path& path) {
  const InputFile opened(path);  // explains a missing file, a folder or a pipe
  GzipReader file(path);
  static const std::map<char, DType> dtypes{{8, DType::uint8},  {9, DType::int8},     {11, DType::int16},
                                            {12, DType::int32}, {13, DType::float32}, {14, DType::float64}};
  const std::string magic = file.read(4);
  if (magic.size() < 4 || magic[0] != 0 || magic[1] != 0 || !dtypes.contains(magic[2]))
    fail<FileError>("this is not an IDX file: it must start with two zero bytes, a type code and a rank");
  const Tensor sizes = read_elements(file, {DType::uint32, {static_cast<std::uint8_t>(magic[3])}});
  Tensor tensor = read_elements(file, {dtypes.at(magic[2]), Ints(sizes.to_vector<std::int64_t>())});
  if (!file.read(1).empty()) fail<FileError>("the file goes on after its {}", tensor.type());
  return tensor;
}

}  // namespace

Tensor load_idx(const std::filesystem::path& path) {
  return about_file(path, [&] { return read_idx(path); });
}

}  // namespace engine
