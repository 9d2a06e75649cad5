// Compiled kernels, kept for later processes. A file holds the machine code of the kernels that were compiled
// together, and is named by the digest of that. A symbolic link for each kernel's source leads to it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace engine::cuda {

/// 16 hexadecimal digits.
std::string digest(std::string_view bytes);

/// Processes may share a folder. One that cannot be used only costs them time.
class DiskCache {
 public:
  /// $ENGINE_KERNEL_CACHE, or else engine/cuda in the user's folder for caches.
  static std::filesystem::path default_folder();

  /// It keeps nothing if the folder is empty, or if another user could put code there. Beyond `max_bytes`,
  /// the images that were read longest ago are removed.
  DiskCache(std::filesystem::path folder, std::string_view toolchain, std::uintmax_t max_bytes = 256 << 20);

  /// The name of the image that has this kernel, or "".
  std::string image_with(std::string_view source) const;
  /// Throws FileError if it is gone or damaged.
  std::string read(const std::string& name) const;
  void store(const std::string& image, std::span<const std::string_view> sources) const;

 private:
  bool is_private() const;
  std::filesystem::path link_for(std::string_view source) const;
  void prune() const;

  std::filesystem::path folder_;
  std::string toolchain_;
  std::uintmax_t max_bytes_;
};

}  // namespace engine::cuda
