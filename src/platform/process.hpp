// What the operating system knows of this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <typeinfo>

namespace engine {
class ThreadPool;
}

namespace engine::detail {

std::int64_t process_id();

/// How many forks lie between the process that loaded the library and this one. State that a child must not
/// share with its parent remembers the count at which it was made.
std::uint64_t fork_count();

/// How many CPUs the process can keep busy, whichever of its threads asks.
int process_cpus();
/// A new thread inherits its creator's CPUs. This adds those of the process.
void run_on_process_cpus();

/// The tightest CPU quota of the process's control group and those above it, rounded up.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

/// Keeps the library in memory even if the host unloads it, since its threads never end.
void stay_loaded();

/// As the source spells it.
std::string type_name(const std::type_info& type);

/// Runs this thread's next parallel loops on another library's threads, which have just worked. While those
/// spin they hold the cores, so our own workers would never get to join.
void prefer_awake_pool(ThreadPool& pool);

}  // namespace engine::detail
