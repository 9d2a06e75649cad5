#include "platform/file.hpp"

#include <limits>

#include "platform/mapping.hpp"

namespace engine::detail {
namespace {

[[noreturn]] void fail_as_changed() { throw FileError("the file changed while it was being read"); }

}  // namespace

InputFile::InputFile(const std::filesystem::path& path) {
  announce(path, FileAccess::read);
  file_ = SystemFile::for_reading(path);
  version_ = file_.version();
  if (version_.size == 0) throw FileError("the file is empty");
  if (std::cmp_greater(version_.size, std::numeric_limits<std::ptrdiff_t>::max()))
    throw FileError("the file has 2 GiB or more, which a 32-bit program cannot hold");
}

void InputFile::read(std::span<char> bytes, std::int64_t offset) const {
  for (std::size_t filled = 0; filled < bytes.size();) {
    const std::size_t count =
        file_.read_some(bytes.subspan(filled), offset + static_cast<std::int64_t>(filled));
    if (count == 0) fail_as_changed();
    filled += count;
  }
  if (file_.version() != version_) fail_as_changed();
}

std::shared_ptr<void> InputFile::map_copy() const {
  std::shared_ptr<void> copy = detail::map_copy(file_, version_.size);
  if (copy && file_.version() != version_) fail_as_changed();
  return copy;
}

}  // namespace engine::detail
