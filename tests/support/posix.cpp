#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "core/scope_exit.hpp"
#include "support/testing.hpp"

extern char** environ;  // NOLINT(readability-redundant-declaration): macOS declares it nowhere

namespace {

int exit_status(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

pid_t spawn([[maybe_unused]] const std::vector<std::string>& command, [[maybe_unused]] const std::string& out,
            [[maybe_unused]] const std::string& err) {
  pid_t child = 0;
#ifdef __EMSCRIPTEN__
  skip_test("it starts a program");
#else
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 1, out.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, 2, err.c_str(), O_WRONLY | O_CREAT | O_NOCTTY, 0600);
  std::vector<char*> arguments;
  for (const std::string& word : command) {
    if (!launcher.empty() && word.starts_with(BUILD_FOLDER))
      arguments.push_back(const_cast<char*>(launcher.data()));
    arguments.push_back(const_cast<char*>(word.c_str()));
  }
  arguments.push_back(nullptr);
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  REQUIRE(error == 0);
#endif
  return child;
}

}  // namespace

Finished run_program(const std::vector<std::string>& command) {
  const TemporaryFolder folder;
  const int status = exit_status(spawn(command, folder / "out", folder / "err"));
  return {status, read_file(folder / "out"), read_file(folder / "err")};
}

Finished interrupt_on_terminal(const std::vector<std::string>& command, std::string_view cue) {
  if (is_wasm) skip_test("it starts a program");
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0));
  const pid_t child = spawn(command, null_device, ptsname(terminal));
  std::string shown;
  bool is_interrupted = false;
  for (char c = 0; read(terminal, &c, 1) == 1;) {
    if ((shown += c).ends_with(cue) && !std::exchange(is_interrupted, true)) kill(child, SIGINT);
  }
  close(terminal);
  return {exit_status(child), {}, shown};
}

int in_child(const std::function<int()>& body) {
  if (is_wasm) skip_test("it forks");
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    alarm(60);
    _exit(body());
  }
  return exit_status(child);
}

void with_file_limit(std::int64_t bytes, const std::function<void()>& action, bool kills) {
  if (is_wasm) skip_test("it limits the size of files");
  rlimit original{};
  getrlimit(RLIMIT_FSIZE, &original);
  const rlimit tight{static_cast<rlim_t>(bytes), original.rlim_max};
  const auto handler = std::signal(SIGXFSZ, kills ? SIG_DFL : SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const detail::ScopeExit restore([&] {
    setrlimit(RLIMIT_FSIZE, &original);
    std::signal(SIGXFSZ, handler);
  });
  action();
}

void make_link(const std::filesystem::path& target, const std::filesystem::path& name) {
  create_symlink(target, name);
}

std::int64_t open_files() {
  int count = 0;
  for (int descriptor = 0; descriptor < 1024; ++descriptor) count += fcntl(descriptor, F_GETFL) != -1 ? 1 : 0;
  return count;
}
