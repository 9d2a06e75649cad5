#include "platform/process.hpp"

#include <sched.h>

#include <atomic>
#include <engine/core/parallel.hpp>
#include <set>
#include <thread>

#include "support/testing.hpp"

namespace {

cpu_set_t own_cpus() {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}

int own_cpu_count() {
  const cpu_set_t cpus = own_cpus();
  return CPU_COUNT(&cpus);
}

void pin_this_thread() {
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
}

/// Runs two tasks that wait for each other, and returns how many CPUs the worker may use.
int cpus_of_a_worker() {
  std::atomic<int> cpus = 0;
  parallel_for(2, 2, [&](std::int64_t, int worker) {
    if (worker != 0) cpus = own_cpu_count();
    while (cpus == 0) std::this_thread::yield();
  });
  return cpus;
}

int draw() { return (random_uniform({}) * 250).item<int>(); }

}  // namespace

TEST_CASE("a pinned caller does not limit the process's threads") {
  const cpu_set_t all = own_cpus();
  const int expected = std::min({own_cpu_count(), detail::cpu_quota().value_or(max_threads), max_threads});
  pin_this_thread();
  available_threads();
  sched_setaffinity(0, sizeof all, &all);

  int threads = 0;
  int cpus = 0;
  std::thread([&] {
    pin_this_thread();
    threads = available_threads();
    cpus = cpus_of_a_worker();
  }).join();
  CHECK(threads == expected);
  CHECK(cpus == own_cpu_count());
}

TEST_CASE("the tightest quota of a control group and those above it counts") {
  const TemporaryFolder root;
  CHECK(detail::cpu_quota(root / "") == std::nullopt);
  root.write("proc/self/cgroup", "0::/pod/container\n");
  root.write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  CHECK(detail::cpu_quota(root / "") == std::nullopt);
  root.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  CHECK(detail::cpu_quota(root / "") == 3);
  root.write("sys/fs/cgroup/cpu.max", "100000 100000\n");
  CHECK(detail::cpu_quota(root / "") == 1);

  root.write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/unseen\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  CHECK(detail::cpu_quota(root / "") == std::nullopt);
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  CHECK(detail::cpu_quota(root / "") == 2);
}

// TSan does not support new threads after a fork.
TEST_CASE("a forked child gets workers of its own" * doctest::skip(HAS_TSAN)) {
  if (!launcher.empty()) skip_test("qemu-user 7 aborts when a forked child starts a thread");
  CHECK(cpus_of_a_worker() > 0);
  CHECK(in_child([] { return cpus_of_a_worker() > 0 ? 0 : 1; }) == 0);
}

TEST_CASE("forked children draw different numbers, unless there is a seed") {
  // Other tests seed this process, so the draws are made by a new one.
  if (std::getenv("ENGINE_TEST_UNSEEDED") == nullptr) {
    const Finished run =
        run_program({"env", "ENGINE_TEST_UNSEEDED=1", tests_program, "--test-case=forked children draw*"});
    CHECK(contains(run.out, "\n1 passed, 0 failed"));
    return;
  }
  draw();
  std::set<int> drawn;
  for (int child = 0; child < 8; ++child) drawn.insert(in_child(draw));
  CHECK(drawn.size() > 1);
  seed_random(1);
  const int of_child = in_child(draw);
  CHECK(of_child == draw());
}
