#include "cuda/disk_cache.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "core/fail.hpp"
#include "platform/file.hpp"

namespace engine::cuda {

using namespace detail;
namespace fs = std::filesystem;

namespace {

constexpr std::string_view image_extension = ".engine-cubin";
constexpr std::string_view link_extension = ".engine-kernel";

std::string name_of(std::string_view image) { return digest(image).append(image_extension); }

}  // namespace

std::string digest(std::string_view bytes) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(bytes));
}

fs::path DiskCache::default_folder() {
  if (const char* chosen = std::getenv("ENGINE_KERNEL_CACHE")) return chosen;
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "engine/cuda"), {"HOME", ".cache/engine/cuda"}}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && fs::path(base).is_absolute()) return fs::path(base) / below;
  }
  return {};
}

DiskCache::DiskCache(fs::path folder, std::string_view toolchain, std::uintmax_t max_bytes)
    : folder_(std::move(folder)), toolchain_(digest(toolchain)), max_bytes_(max_bytes) {}

bool DiskCache::is_private() const {
  struct stat status {};
  return stat(folder_.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

fs::path DiskCache::link_for(std::string_view source) const {
  return folder_ / digest(toolchain_ + std::string(source)).append(link_extension);
}

std::string DiskCache::image_with(std::string_view source) const {
  std::error_code missing;
  return is_private() ? read_symlink(link_for(source), missing).filename().string() : "";
}

std::string DiskCache::read(const std::string& name) const {
  const InputFile file(folder_ / name);
  std::string image(file.size(), '\0');
  file.read(image);
  std::error_code ignored;
  if (name_of(image) != name) {
    remove(folder_ / name, ignored);
    fail<FileError>("the kernel cache's {} is damaged", name);
  }
  last_write_time(folder_ / name, fs::file_time_type::clock::now(), ignored);
  return image;
}

void DiskCache::store(const std::string& image, std::span<const std::string_view> sources) const {
  if (folder_.empty()) return;
  try {
    if (create_directories(folder_)) permissions(folder_, fs::perms::owner_all);
    if (!is_private()) return;
    const std::string name = name_of(image);
    AtomicFile file(folder_ / name);
    file.write(image);
    file.commit();
    for (const std::string_view source : sources) {
      remove(link_for(source));
      std::error_code taken;  // by another process, with an image that is as good
      fs::create_symlink(name, link_for(source), taken);
    }
    prune();
  } catch (const std::exception&) {
    // The disk is full or read-only, or the host forbids the file.
  }
}

void DiskCache::prune() const {
  std::multimap<fs::file_time_type, fs::path, std::greater<>> images;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() == image_extension) images.emplace(entry.last_write_time(), entry.path());
  }
  std::uintmax_t bytes = 0;
  for (const auto& [time, path] : images) {
    if ((bytes += file_size(path)) > max_bytes_) remove(path);
  }
  if (bytes <= max_bytes_) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() == link_extension && !entry.exists()) remove(entry.path());
  }
}

}  // namespace engine::cuda
