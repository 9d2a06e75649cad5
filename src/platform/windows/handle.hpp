#pragma once

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "platform/system_file.hpp"

namespace engine::detail {

inline HANDLE handle_of(const SystemFile& file) { return reinterpret_cast<HANDLE>(file.handle()); }

/// Others may still read, write, rename and delete the file, as on the other systems. Folders open too.
inline SystemFile open_shared(const std::filesystem::path& path, DWORD access, DWORD mode = OPEN_EXISTING) {
  return SystemFile(reinterpret_cast<std::intptr_t>(
      CreateFileW(path.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr, mode,
                  FILE_FLAG_BACKUP_SEMANTICS, nullptr)));
}

/// Where an open file is, after all links. Empty if it is on no drive.
std::filesystem::path path_of_handle(HANDLE handle);

}  // namespace engine::detail
