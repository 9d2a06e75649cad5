#include <fmt/core.h>

#include <atomic>

#include "platform/file.hpp"
#include "platform/process.hpp"

namespace engine::detail {
namespace {

namespace fs = std::filesystem;

/// Tries hidden names in the folder of `path`, until `create` finds one free.
template <class Create>
fs::path create_beside(const fs::path& path, const Create& create) {
  static std::atomic<std::uint64_t> serial{0};
  while (true) {
    fs::path name = path.parent_path() / fmt::format(".engine-{}-{}", process_id(), serial++);
    if (create(name)) return name;
  }
}

void create_folder(const fs::path& folder) {
  std::error_code error;
  if (is_directory(folder, error)) return;
  if (folder.has_relative_path()) create_folder(folder.parent_path());
  create_directory(folder, error);
  if (error) fail_on_file("create the folder of", error);
  sync_folder(folder.parent_path());
}

/// Where the symbolic links lead, whether or not a file is there.
fs::path final_target(fs::path target) {
  constexpr int max_links = 40;  // as in Linux
  std::error_code error;
  for (int links = 0; is_symlink(target, error); ++links) {
    if (links == max_links) fail_on_file("create", make_error_code(std::errc::too_many_symbolic_link_levels));
    target = target.parent_path() / read_symlink(target, error);
  }
  fs::path resolved = with_links_resolved(target, error);
  return error ? target : resolved;
}

/// A rename would not ask, and neither does the system ask of root.
void require_writable(const fs::path& path, fs::perms permissions) {
  constexpr fs::perms writable = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  if ((permissions & writable) == fs::perms::none) throw FileError("the file is read-only");
  if (!may_write(path)) fail_on_file("write", make_error_code(std::errc::permission_denied));
}

}  // namespace

// It delegates so that the destructor runs if it throws.
AtomicFile::AtomicFile(const fs::path& path) : AtomicFile() {
  announce(path, FileAccess::write);
  std::error_code error;
  const fs::path given = absolute(path, error);
  if (error) fail_on_file("create", error);
  if (!is_special_file(path)) create_folder(given.parent_path());
  if (is_special_file(path)) {  // "new/.." is one only now
    file_ = SystemFile::for_appending(path);
    return;
  }
  const fs::file_status replaced = status(path, error);
  if (exists(replaced)) require_writable(path, replaced.permissions());
  path_ = final_target(given);
  file_ = SystemFile::create_unnamed(path_.parent_path());
  if (!file_) {
    temporary_ = create_beside(path_, [&](const fs::path& name) {
      file_ = SystemFile::create(name);
      return static_cast<bool>(file_);
    });
  }
  if (exists(replaced)) file_.copy_permissions(path_);
}

AtomicFile::~AtomicFile() {
  if (std::error_code ignored; !temporary_.empty()) remove(temporary_, ignored);
}

fs::path AtomicFile::link_beside() {
  file_.sync();
  return create_beside(path_, [&](const fs::path& name) { return file_.link(temporary_, name); });
}

void AtomicFile::commit() {
  if (path_.empty()) return;
  if (temporary_.empty()) {
    temporary_ = link_beside();
  } else {
    file_.sync();
  }
  file_ = SystemFile();
  replace_file(temporary_, path_);
  temporary_.clear();
  sync_folder(path_.parent_path());
}

void append_to_file(const fs::path& path, std::string_view bytes) {
  const SystemFile file = SystemFile::for_appending(path);
  const std::int64_t size = file.version().size;
  try {
    file.write(bytes);
  } catch (FileError& error) {
    if (!file.truncate(size)) error.add_context("a part may have been written");
    throw;
  }
}

}  // namespace engine::detail
