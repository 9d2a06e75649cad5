#include "platform/program.hpp"

#include "platform/windows/handle.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <io.h>
#include <psapi.h>
#include <shellapi.h>

#include <csignal>
#include <cstdlib>

#include "engine/core/file_access.hpp"

namespace engine::program {
namespace {

HANDLE handle_of(std::FILE* stream) { return reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream))); }

}  // namespace

std::vector<std::string> start(int /*argc*/, char** /*argv*/) {
  // The console outlives the program, so it gets its code page back.
  static const UINT code_page = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8)) std::atexit([] { SetConsoleOutputCP(code_page); });
  for (std::FILE* stream : {stdout, stderr}) {
    _setmode(_fileno(stream), _O_BINARY);
    if (DWORD mode = 0; GetConsoleMode(handle_of(stream), &mode))
      SetConsoleMode(handle_of(stream), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }
  // `argv` has lost what the locale's code page cannot spell.
  int count = 0;
  wchar_t** words = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> arguments;
  for (int i = 0; i < count; ++i) arguments.push_back(utf8_of(words[i]));
  LocalFree(words);
  return arguments;
}

std::filesystem::path own_path() {
  std::wstring text(32 << 10, L'\0');  // the longest path
  text.resize(GetModuleFileNameW(nullptr, text.data(), static_cast<DWORD>(text.size())));
  return text;
}

void become(const std::filesystem::path& path, const std::vector<std::string>& /*arguments*/) {
  throw UnsupportedError("on Windows a program cannot become another; start " + utf8_of(path));
}

std::vector<int> stop_signals() { return {SIGINT, SIGBREAK}; }

/// `_isatty` would take NUL for one.
bool is_terminal(std::FILE* stream) {
  DWORD mode = 0;
  return GetConsoleMode(handle_of(stream), &mode);
}

int terminal_columns() {
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (!GetConsoleScreenBufferInfo(handle_of(stderr), &screen)) return 0;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

std::int64_t peak_resident_bytes() {
  PROCESS_MEMORY_COUNTERS counters{};
  K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
  return static_cast<std::int64_t>(counters.PeakWorkingSetSize);
}

std::optional<std::string> file_identity(const std::filesystem::path& path) {
  if (detail::is_special_file(path)) return std::nullopt;
  const detail::SystemFile file = detail::open_shared(path, 0);
  BY_HANDLE_FILE_INFORMATION found{};
  if (!file || !GetFileInformationByHandle(detail::handle_of(file), &found)) return std::nullopt;
  return fmt::format("{}:{}:{}", found.dwVolumeSerialNumber, found.nFileIndexHigh, found.nFileIndexLow);
}

std::filesystem::path standard_output_path() {
  return GetFileType(handle_of(stdout)) == FILE_TYPE_DISK ? detail::path_of_handle(handle_of(stdout)) : L"";
}

bool names_ignore_case() { return true; }

std::vector<std::string> reserved_names() {
  std::vector<std::string> names{"aux", "con", "nul", "prn"};
  for (int port = 1; port <= 9; ++port) {
    for (const char* kind : {"com", "lpt"}) names.push_back(kind + std::to_string(port));
  }
  return names;
}

}  // namespace engine::program
