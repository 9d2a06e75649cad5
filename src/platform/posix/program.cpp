#include "platform/program.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>

namespace engine::program {
namespace {

#if defined(__APPLE__)
constexpr bool is_macos = true;
#else
constexpr bool is_macos = false;
#endif

}  // namespace

std::vector<std::string> start(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // so that a write past `ulimit -f` fails, with a message
  return {argv, argv + argc};
}

std::filesystem::path own_path() {
  std::error_code missing;
  return std::filesystem::read_symlink("/proc/self/exe", missing);
}

void become(const std::filesystem::path& path, const std::vector<std::string>& arguments) {
  std::vector<char*> words;
  for (const std::string& word : arguments) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execv(path.c_str(), words.data());
  throw std::system_error(errno, std::generic_category(), "cannot start " + path.native());
}

std::vector<int> stop_signals() { return {SIGINT, SIGTERM}; }

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

int terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

std::int64_t peak_resident_bytes() {
  if (rusage usage{}; is_macos && getrusage(RUSAGE_SELF, &usage) == 0) return usage.ru_maxrss;
  // On Linux, getrusage's figure includes the process that started this one.
  std::ifstream status("/proc/self/status");
  std::int64_t kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes * 1024;
}

std::optional<std::string> file_identity(const std::filesystem::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return fmt::format("{}:{}", status.st_dev, status.st_ino);
}

std::filesystem::path standard_output_path() { return "/dev/stdout"; }

bool names_ignore_case() { return is_macos; }

std::vector<std::string> reserved_names() { return {}; }

}  // namespace engine::program
