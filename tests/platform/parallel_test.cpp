#include <atomic>
#include <engine/core/parallel.hpp>
#include <thread>

#include "support/testing.hpp"

TEST_CASE("each task runs once, and no worker number is used by two threads at a time") {
  for (const int threads : {1, 2, 3, 16}) {
    for (const int tasks : {0, 1, 5, 1000}) {
      std::vector<std::atomic<int>> runs(tasks);
      std::vector<std::atomic<int>> busy(threads);
      std::atomic<int> clashes = 0;
      parallel_for(threads, tasks, [&](std::int64_t task, int worker) {
        clashes += busy.at(worker)++;
        ++runs[task];
        --busy[worker];
      });
      CHECK(std::ranges::count(runs, 1, [](const auto& count) { return count.load(); }) == tasks);
      CHECK(clashes == 0);
    }
  }
}

TEST_CASE("the pool takes nested and concurrent jobs") {
  skip_without_threads();
  std::atomic<int> total = 0;
  const auto job = [&] {
    for (int i = 0; i < 200; ++i)
      parallel_for(2, 4, [&](std::int64_t, int) { parallel_for(2, 5, [&](std::int64_t, int) { ++total; }); });
  };
  std::thread other(job);
  job();
  other.join();
  CHECK(total == 2 * 200 * 4 * 5);
}

TEST_CASE("a task's exception reaches the caller, and the pool stays usable") {
  const auto throw_late = [](std::int64_t task, int) {
    if (task == 63) throw IndexError("task 63");
  };
  CHECK_FAILS(IndexError, "task 63", parallel_for(4, 64, throw_late));
  std::atomic<int> runs = 0;
  parallel_for(4, 64, [&](std::int64_t, int) { ++runs; });
  CHECK(runs == 64);
}

TEST_CASE("a second caller gets workers while the first one's loop is running") {
  skip_without_threads();
  using namespace std::chrono_literals;
  parallel_for(6, 6, [](std::int64_t, int) {});  // so that there are workers for both
  // Each of the four tasks waits for all the others, which needs four threads at once.
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  const auto job = [&] {
    parallel_for(2, 2, [&](std::int64_t, int) {
      ++arrived;
      for (int patience = 0; arrived < 4 && patience < 20000; ++patience) std::this_thread::sleep_for(1ms);
      met += arrived == 4 ? 1 : 0;
    });
  };
  std::thread other(job);
  job();
  other.join();
  CHECK(met == 4);
}
