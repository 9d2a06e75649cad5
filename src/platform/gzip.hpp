#pragma once

#include <zlib.h>

#include <filesystem>

namespace engine::detail {

/// For reading, or null.
inline gzFile open_gzip(const std::filesystem::path& path) {
#if defined(_WIN32)
  return gzopen_w(path.c_str(), "rb");
#else
  return gzopen(path.c_str(), "rbe");
#endif
}

}  // namespace engine::detail
