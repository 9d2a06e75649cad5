// The standard library would use the locale's code page, or throw what is no engine::Error.
#include "engine/core/file_access.hpp"
#include "platform/windows/handle.hpp"

namespace engine {

std::string utf8_of(const std::filesystem::path& path) {
  const std::wstring& wide = path.native();
  std::string text(3 * wide.size(), '\0');
  text.resize(WideCharToMultiByte(CP_UTF8, 0, wide.data(), static_cast<int>(wide.size()), text.data(),
                                  static_cast<int>(text.size()), nullptr, nullptr));
  return text;
}

std::filesystem::path path_from_utf8(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text.data(), static_cast<int>(text.size()),
                                  wide.data(), static_cast<int>(wide.size())));
  if (wide.empty() && !text.empty()) throw FileError("the name '" + std::string(text) + "' is not UTF-8");
  return wide;
}

}  // namespace engine
