#include "platform/process.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <string>
#include <thread>

namespace engine::detail {
namespace {

/// The main thread's CPUs, which are what `taskset` and launchers set, and this thread's. Empty if the
/// machine has more than the set holds.
cpu_set_t allowed_cpus() {
  cpu_set_t all{};
  for (const pid_t thread : {getpid(), 0}) {
    if (cpu_set_t own; sched_getaffinity(thread, sizeof own, &own) == 0) CPU_OR(&all, &all, &own);
  }
  return all;
}

/// Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. No quota reads "max" or -1.
std::optional<int> quota_of(const std::filesystem::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>((quota - 1) / period + 1, CPU_SETSIZE));
}

}  // namespace

int process_cpus() {
  static const int most = std::min(cpu_quota().value_or(CPU_SETSIZE),
                                   std::max(static_cast<int>(std::thread::hardware_concurrency()), 1));
  // A smaller answer is not kept, since the main thread may be pinned only for now.
  static std::atomic<bool> has_most{false};
  if (has_most.load(std::memory_order_relaxed)) return most;
  const cpu_set_t allowed = allowed_cpus();
  const int count = CPU_COUNT(&allowed);
  if (count > 0 && count < most) return count;
  has_most.store(true, std::memory_order_relaxed);
  return most;
}

void run_on_process_cpus() {
  const cpu_set_t allowed = allowed_cpus();
  sched_setaffinity(0, sizeof allowed, &allowed);
}

std::optional<int> cpu_quota(const std::filesystem::path& root) {
  std::optional<int> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, group; std::getline(groups, number, ':') &&
                                               std::getline(groups, controllers, ':') &&
                                               std::getline(groups, group);) {
    if (!controllers.empty() && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    // A container may see only the end of the path, as the top.
    const std::filesystem::path top = root / "sys/fs/cgroup" / controllers;
    for (auto below = std::filesystem::path(group).relative_path();; below = below.parent_path()) {
      if (const std::optional<int> quota = quota_of(top / below))
        tightest = std::min(*quota, tightest.value_or(*quota));
      if (below.empty()) break;
    }
  }
  return tightest;
}

}  // namespace engine::detail
