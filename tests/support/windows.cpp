#include "support/windows.hpp"

#include <array>
#include <thread>

namespace {

/// As CommandLineToArgvW takes it apart: backslashes count only before a quotation mark.
std::wstring quoted(const std::wstring& word) {
  std::wstring text = L"\"";
  std::size_t backslashes = 0;
  for (const wchar_t c : word) {
    if (c == L'"') text.append(backslashes + 1, L'\\');
    backslashes = c == L'\\' ? backslashes + 1 : 0;
    text += c;
  }
  return text.append(backslashes, L'\\') + L"\" ";
}

HANDLE inherited_file(const std::filesystem::path& path) {
  SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
  return CreateFileW(path.c_str(), GENERIC_READ | GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_WRITE,
                     &inherited, OPEN_ALWAYS, 0, nullptr);
}

std::wstring command_line(const std::vector<std::string>& command) {
  std::wstring line = quoted(absolute(path_from_utf8(command[0] + ".exe")));
  for (const std::string& word : std::span(command).subspan(1)) line += quoted(path_from_utf8(word));
  return line;
}

HANDLE start_line(std::wstring line, STARTUPINFOEXW startup) {
  startup.StartupInfo.cb = sizeof startup;
  PROCESS_INFORMATION process{};
  if (!CreateProcessW(nullptr, line.data(), nullptr, nullptr, startup.lpAttributeList == nullptr,
                      EXTENDED_STARTUPINFO_PRESENT, nullptr, nullptr, &startup.StartupInfo, &process))
    throw std::system_error(static_cast<int>(GetLastError()), std::system_category());
  CloseHandle(process.hThread);
  return process.hProcess;
}

STARTUPINFOEXW writing_to(const std::filesystem::path& out, const std::filesystem::path& err) {
  STARTUPINFOEXW startup{};
  startup.StartupInfo.dwFlags = STARTF_USESTDHANDLES;
  startup.StartupInfo.hStdOutput = inherited_file(out);
  startup.StartupInfo.hStdError = inherited_file(err);
  return startup;
}

HANDLE key_event() { return CreateEventW(nullptr, FALSE, FALSE, L"engine-test-ctrl-c"); }

/// Wine gives a pseudoconsole's process no streams, and closes it on a typed Ctrl-C. So that process is this
/// program again, which opens the streams for the command in this variable, and sends the signal when told.
constexpr const wchar_t* terminal_command = L"ENGINE_TEST_ON_TERMINAL";
const bool passes_terminal_on = [] {
  if (const wchar_t* line = _wgetenv(terminal_command)) {
    SetConsoleCtrlHandler(nullptr, FALSE);
    SetConsoleCtrlHandler([](DWORD) { return TRUE; }, TRUE);
    const std::array awaited{key_event(), start_line(line, writing_to("NUL", "CONOUT$"))};
    WaitForMultipleObjects(2, awaited.data(), FALSE, INFINITE);
    GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0);
    ExitProcess(exit_status(awaited[1]));
  }
  return false;
}();

}  // namespace

HANDLE start_program(const std::vector<std::string>& command, STARTUPINFOEXW startup) {
  return start_line(command_line(command), startup);
}

int exit_status(HANDLE process) {
  WaitForSingleObject(process, INFINITE);
  DWORD status = 0;
  GetExitCodeProcess(process, &status);
  CloseHandle(process);
  return status < 256 ? static_cast<int>(status) : -1;
}

Finished run_program(const std::vector<std::string>& command) {
  if (!command[0].starts_with(BUILD_FOLDER)) skip_test("it starts a program of Unix");
  const TemporaryFolder folder;
  const STARTUPINFOEXW startup = writing_to(folder / "out", folder / "err");
  const int status = exit_status(start_program(command, startup));
  CloseHandle(startup.StartupInfo.hStdOutput);
  CloseHandle(startup.StartupInfo.hStdError);
  // A host's streams are in text mode. Those of enginectl are not.
  std::string out = read_file(folder / "out");
  if (command[0] != enginectl_program) std::erase(out, '\r');
  return {status, out, read_file(folder / "err")};
}

Finished interrupt_on_terminal(const std::vector<std::string>& command, std::string_view cue) {
  std::array<HANDLE, 2> keys{};
  std::array<HANDLE, 2> screen{};
  REQUIRE((CreatePipe(&keys[0], &keys[1], nullptr, 0) && CreatePipe(&screen[0], &screen[1], nullptr, 0)));
  HPCON terminal = nullptr;
  REQUIRE(CreatePseudoConsole({120, 25}, keys[0], screen[1], 0, &terminal) == S_OK);
  CloseHandle(keys[0]);
  CloseHandle(screen[1]);

  SIZE_T bytes = 0;
  InitializeProcThreadAttributeList(nullptr, 1, 0, &bytes);
  std::vector<char> attributes(bytes);
  STARTUPINFOEXW startup{};
  startup.lpAttributeList = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(attributes.data());
  InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0, &bytes);
  UpdateProcThreadAttribute(startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE, terminal,
                            sizeof terminal, nullptr, nullptr);
  const std::wstring line = command_line(command);
  SetEnvironmentVariableW(terminal_command, line.c_str());
  const HANDLE child = start_program({tests_program}, startup);
  SetEnvironmentVariableW(terminal_command, nullptr);

  std::string shown;
  std::thread reader([&] {
    bool is_interrupted = false;
    char c = 0;
    for (DWORD count = 0; ReadFile(screen[0], &c, 1, &count, nullptr) && count == 1;) {
      if ((shown += c).ends_with(cue) && !std::exchange(is_interrupted, true)) SetEvent(key_event());
    }
  });
  const int status = exit_status(child);
  ClosePseudoConsole(terminal);
  reader.join();
  CloseHandle(keys[1]);
  CloseHandle(screen[0]);
  return {status, {}, shown};
}

int in_child(const std::function<int()>& /*body*/) { skip_test("it forks"); }

void with_file_limit(std::int64_t /*bytes*/, const std::function<void()>& /*action*/, bool /*kills*/) {
  skip_test("it limits the size of files");
}

void make_link(const std::filesystem::path& /*target*/, const std::filesystem::path& /*name*/) {
  skip_test("it makes a symbolic link");
}

std::int64_t open_files() {
  int count = 0;
  for (std::uintptr_t handle = 4; handle < 4096; handle += 4)
    count += GetFileType(reinterpret_cast<HANDLE>(handle)) == FILE_TYPE_DISK ? 1 : 0;
  return count;
}
