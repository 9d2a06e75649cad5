// What the tests need of the operating system. A call that this system cannot serve skips the test.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

inline constexpr std::string_view host_system = HOST_SYSTEM;
inline constexpr bool is_windows = host_system == "windows";
inline constexpr bool is_wasm = host_system == "emscripten";
/// What starts this build's programs, if anything must.
inline constexpr std::string_view launcher = LAUNCHER;
inline constexpr const char* null_device = is_windows ? "NUL" : "/dev/null";

/// Ends the test, which counts as skipped unless a check has failed by then.
[[noreturn]] void skip_test(const char* reason);
inline void skip_without_threads() {
  if (is_wasm) skip_test("it needs threads");
}

struct Finished {
  int status;  // -1 if it was killed
  std::string out;
  std::string err;
};

inline constexpr const char* enginectl_program = BUILD_FOLDER "/enginectl";
inline constexpr const char* tests_program = BUILD_FOLDER "/tests/engine_tests";

Finished run_program(const std::vector<std::string>& command);
/// Runs a program on a terminal, and presses Ctrl-C once that shows `cue`. `err` is all that it showed.
Finished interrupt_on_terminal(const std::vector<std::string>& command, std::string_view cue);
/// The exit status of a forked child that runs `body`, or -1 if it is killed, as it is after a minute.
int in_child(const std::function<int()>& body);

/// Runs `action` while no file may grow past this size. A write that would then fails or, with `kills`, ends
/// the process.
void with_file_limit(std::int64_t bytes, const std::function<void()>& action, bool kills = false);
void make_link(const std::filesystem::path& target, const std::filesystem::path& name);
/// How many files the process has open.
std::int64_t open_files();
