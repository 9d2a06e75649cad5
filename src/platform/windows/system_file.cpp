#include "platform/windows/handle.hpp"

#include <aclapi.h>

#include <algorithm>
#include <memory>

namespace engine::detail {
namespace {

constexpr std::size_t most_bytes_per_call = 1 << 30;

[[noreturn]] void fail_with_last_error(const char* action, DWORD code = GetLastError()) {
  fail_on_file(action, {static_cast<int>(code), std::system_category()});
}

DWORD bytes_for_one_call(std::size_t bytes) {
  return static_cast<DWORD>(std::min(bytes, most_bytes_per_call));
}

bool is_folder(const std::filesystem::path& path) {
  const DWORD attributes = GetFileAttributesW(path.c_str());
  return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
}

/// A pipe, or a name such as NUL or CON.
bool is_device(const std::filesystem::path& path) {
  std::error_code ignored;
  return absolute(path, ignored).native().starts_with(LR"(\\.\)");
}

bool set_deleted_on_close(const SystemFile& file, bool is_deleted) {
  FILE_DISPOSITION_INFO disposition{is_deleted};
  return SetFileInformationByHandle(handle_of(file), FileDispositionInfo, &disposition, sizeof disposition);
}

}  // namespace

SystemFile::~SystemFile() {
  if (*this) CloseHandle(handle_of(*this));
}

SystemFile SystemFile::for_reading(const std::filesystem::path& path) {
  if (is_special_file(path))
    throw FileError(is_device(path) ? "this is not a regular file" : "this is a folder, not a file");
  SystemFile file = open_shared(path, GENERIC_READ);
  if (!file) fail_with_last_error("open");
  return file;
}

SystemFile SystemFile::for_appending(const std::filesystem::path& path) {
  if (!is_device(path) && is_folder(path)) fail_on_file("write", make_error_code(std::errc::is_a_directory));
  SystemFile file = open_shared(path, GENERIC_WRITE | FILE_READ_ATTRIBUTES);
  if (!file) fail_with_last_error("write");
  return file;
}

/// Until it is synced, it goes when it is closed. So a process that is killed leaves nothing behind.
SystemFile SystemFile::create(const std::filesystem::path& path) {
  SystemFile file = open_shared(path, GENERIC_READ | GENERIC_WRITE | DELETE | WRITE_DAC, CREATE_NEW);
  if (!file && GetLastError() != ERROR_FILE_EXISTS) fail_with_last_error("create");
  if (file) set_deleted_on_close(file, true);
  return file;
}

SystemFile SystemFile::create_unnamed(const std::filesystem::path& /*folder*/) { return SystemFile(); }

SystemFile::Version SystemFile::version() const {
  if (GetFileType(handle_of(*this)) != FILE_TYPE_DISK) return {};
  BY_HANDLE_FILE_INFORMATION file{};
  if (!GetFileInformationByHandle(handle_of(*this), &file)) fail_with_last_error("read");
  return {std::int64_t{file.nFileSizeHigh} << 32 | file.nFileSizeLow,
          std::uint64_t{file.ftLastWriteTime.dwHighDateTime} << 32 | file.ftLastWriteTime.dwLowDateTime};
}

std::size_t SystemFile::read_some(std::span<char> bytes, std::int64_t offset) const {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  DWORD count = 0;
  if (!ReadFile(handle_of(*this), bytes.data(), bytes_for_one_call(bytes.size()), &count, &place) &&
      GetLastError() != ERROR_HANDLE_EOF)
    fail_with_last_error("read");
  return count;
}

void SystemFile::write(std::string_view bytes) const {
  for (DWORD count = 0; !bytes.empty(); bytes.remove_prefix(count)) {
    OVERLAPPED end{};
    end.Offset = end.OffsetHigh = MAXDWORD;
    if (!WriteFile(handle_of(*this), bytes.data(), bytes_for_one_call(bytes.size()), &count, &end))
      fail_with_last_error("write");
  }
}

bool SystemFile::truncate(std::int64_t size) const {
  FILE_END_OF_FILE_INFO end{};
  end.EndOfFile.QuadPart = size;
  return SetFileInformationByHandle(handle_of(*this), FileEndOfFileInfo, &end, sizeof end);
}

void SystemFile::sync() const {
  if (!FlushFileBuffers(handle_of(*this))) fail_with_last_error("write");
  set_deleted_on_close(*this, false);
}

void SystemFile::copy_permissions(const std::filesystem::path& from) const {
  PACL list = nullptr;
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  DWORD error = GetNamedSecurityInfoW(from.c_str(), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, nullptr,
                                      nullptr, &list, nullptr, &descriptor);
  const std::unique_ptr<void, decltype(&LocalFree)> owner(descriptor, LocalFree);
  SECURITY_DESCRIPTOR_CONTROL control = 0;
  DWORD revision = 0;
  if (error == ERROR_SUCCESS && list != nullptr &&
      GetSecurityDescriptorControl(descriptor, &control, &revision)) {
    // A private file must not come to inherit what its folder allows.
    const DWORD inheritance = (control & SE_DACL_PROTECTED) != 0 ? PROTECTED_DACL_SECURITY_INFORMATION
                                                                 : UNPROTECTED_DACL_SECURITY_INFORMATION;
    error = SetSecurityInfo(handle_of(*this), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION | inheritance,
                            nullptr, nullptr, list, nullptr);
  }
  if (error != ERROR_SUCCESS && error != ERROR_NOT_SUPPORTED)
    fail_with_last_error("keep the permissions of", error);
}

bool SystemFile::link(const std::filesystem::path& own, const std::filesystem::path& name) const {
  if (CreateHardLinkW(name.c_str(), own.c_str(), nullptr)) return true;
  if (GetLastError() != ERROR_ALREADY_EXISTS) fail_with_last_error("create");
  return false;
}

bool is_special_file(const std::filesystem::path& path) { return is_device(path) || is_folder(path); }

bool may_write(const std::filesystem::path& path) {
  return open_shared(path, FILE_WRITE_DATA) || GetLastError() != ERROR_ACCESS_DENIED;
}

/// Windows refuses while another program has either file open, as virus scanners do for a moment.
void replace_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  for (DWORD pause = 1;
       !MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
       pause *= 2) {
    if (GetLastError() != ERROR_ACCESS_DENIED && GetLastError() != ERROR_SHARING_VIOLATION)
      fail_with_last_error("write");
    if (pause > 1024) throw FileError("cannot write the file: another program has it open");
    Sleep(pause);
  }
}

void sync_folder(const std::filesystem::path& /*folder*/) {}  // a rename is written through

std::filesystem::path path_of_handle(HANDLE handle) {
  std::wstring text(GetFinalPathNameByHandleW(handle, nullptr, 0, 0), L'\0');
  const DWORD length = GetFinalPathNameByHandleW(handle, text.data(), static_cast<DWORD>(text.size()), 0);
  text.resize(length < text.size() ? length : 0);
  // The standard library cannot take these prefixes apart.
  if (text.starts_with(LR"(\\?\UNC\)")) return text.replace(1, 6, L"");
  return text.starts_with(LR"(\\?\)") ? text.substr(4) : text;
}

std::filesystem::path with_links_resolved(const std::filesystem::path& path, std::error_code& error) {
  const std::filesystem::path whole = absolute(path, error);
  const SystemFile file = is_device(whole) ? SystemFile() : open_shared(whole, 0);
  if (std::filesystem::path found = file ? path_of_handle(handle_of(file)) : L""; !found.empty())
    return found;
  return whole.has_relative_path() && !is_device(whole)
             ? with_links_resolved(whole.parent_path(), error) / whole.filename()
             : whole;
}

}  // namespace engine::detail
