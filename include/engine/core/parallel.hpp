#pragma once

#include <cstdint>

namespace engine {

/// The most threads that one run can use.
inline constexpr int max_threads = 256;

namespace detail {
using TaskFunction = void (*)(const void* closure, std::int64_t task, int worker);
void run_in_pool(int threads, std::int64_t tasks, TaskFunction function, const void* closure);
void share_machine_between(int processes);
}  // namespace detail

/// The default thread count: the size of the host's pool, or else the number of CPUs that this process may
/// run on. In an MPI job it is at most this process's part of the machine.
int available_threads();

/// Calls `body(task, worker)` for each task in [0, tasks) on up to `threads` threads, the caller among them.
/// `worker` is below `threads`, and no two calls with the same one overlap. Loops that run at the same time
/// divide the process's pool. Allocates nothing once the workers exist.
template <class Body>
void parallel_for(int threads, std::int64_t tasks, const Body& body) {
  if (threads <= 1 || tasks <= 1) {
    for (std::int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  const auto invoke = [](const void* closure, std::int64_t task, int worker) {
    (*static_cast<const Body*>(closure))(task, worker);
  };
  detail::run_in_pool(threads, tasks, invoke, &body);
}

/// Splits [0, count) into a few ranges per thread and calls `body(begin, end)` for each.
template <class Body>
void parallel_ranges(int threads, std::int64_t count, const Body& body) {
  if (threads <= 1) return body(std::int64_t{0}, count);
  const std::int64_t wanted = std::int64_t{threads} * 4;
  const std::int64_t ranges = count < wanted ? count : wanted;
  parallel_for(threads, ranges,
               [&](std::int64_t i, int) { body(count * i / ranges, count * (i + 1) / ranges); });
}

/// How many of `threads` are worth waking to stream through `elements` values.
constexpr int threads_for(std::int64_t elements, int threads) {
  const std::int64_t useful = elements / 16384;
  return useful < 1 ? 1 : useful < threads ? static_cast<int>(useful) : threads;
}

}  // namespace engine
