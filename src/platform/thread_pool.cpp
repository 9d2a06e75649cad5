// One pool per process. Each participant of a parallel loop starts on its own range of the tasks, so that
// consecutive kernels find their rows in the same core's cache, and then helps with the others' ranges.
// The caller never waits for a worker that has not joined, so a sleeping worker costs only parallelism.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

#include "engine/core/host.hpp"
#include "engine/core/parallel.hpp"
#include "platform/process.hpp"

namespace engine {
namespace detail {
namespace {

constexpr auto spin_time = std::chrono::microseconds(500);

void relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins until `done()` or the spin time is over. Yielding now and then lets oversubscribed threads run.
template <class Done>
bool spin_until(const Done& done) {
  std::chrono::steady_clock::time_point deadline;
  for (bool first = true;; first = false) {
    for (int i = 0; i < 512; ++i) {
      if (done()) return true;
      relax();
    }
    const auto now = std::chrono::steady_clock::now();
    if (first) deadline = now + spin_time;
    if (now > deadline) return false;
    std::this_thread::yield();
  }
}

class OwnPool {
 public:
  /// Never destroyed: the host may run models from its own static destructors. A forked child has none of its
  /// parent's workers, and gets a new one.
  static OwnPool& of_process() {
    static std::atomic<OwnPool*> current{new OwnPool()};
    OwnPool* pool = current.load(std::memory_order_acquire);
    if (pool->forks_ == fork_count()) return *pool;
    auto fresh = std::make_unique<OwnPool>();
    return current.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  /// False if another loop has the pool.
  bool try_run(int threads, std::int64_t tasks, TaskFunction function, const void* closure) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    start_workers(threads);
    threads_ = static_cast<int>(std::min<std::int64_t>(std::min(threads, started_), tasks));
    function_ = function;
    closure_ = closure;
    for (int i = 0; i < threads_; ++i) {
      seats_[i].next.store(tasks * i / threads_, std::memory_order_relaxed);
      seats_[i].end = tasks * (i + 1) / threads_;
    }
    for (int i = 1; i < threads_; ++i) {
      if (seats_[i].state.exchange(invited) == asleep) seats_[i].state.notify_one();
    }
    work(0);
    for (int i = 1; i < threads_; ++i) dismiss(seats_[i]);

    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  enum State : int { idle, asleep, invited, working };

  struct alignas(64) Seat {
    std::atomic<int> state{idle};
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
  };

  void start_workers(int threads) {
    try {
      for (; started_ < std::min(threads, max_threads); ++started_) {
        std::thread([this, worker = started_] { serve(worker); }).detach();
      }
    } catch (const std::exception&) {
      // The system has no more threads to give; the loop runs on those that exist.
    }
  }

  [[noreturn]] void serve(int worker) {
    run_on_process_cpus();
    std::atomic<int>& state = seats_[worker].state;
    while (true) {
      if (spin_until([&] { return state.load(std::memory_order_relaxed) == invited; })) {
        int expected = invited;
        if (!state.compare_exchange_strong(expected, working)) continue;
        work(worker);
        state.store(idle, std::memory_order_release);
      } else if (int expected = idle; state.compare_exchange_strong(expected, asleep)) {
        state.wait(asleep);
      }
    }
  }

  void work(int worker) {
    try {
      for (int i = 0; i < threads_; ++i) {
        Seat& seat = seats_[(worker + i) % threads_];
        for (std::int64_t task = 0; (task = seat.next.fetch_add(1, std::memory_order_relaxed)) < seat.end;) {
          function_(closure_, task, worker);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  /// Withdraws the invitation, or waits for the worker that took it.
  static void dismiss(Seat& seat) {
    int expected = invited;
    if (seat.state.compare_exchange_strong(expected, idle)) return;
    while (!spin_until([&] { return seat.state.load(std::memory_order_acquire) != working; })) {
    }
  }

  std::array<Seat, max_threads> seats_;
  std::atomic<bool> busy_{false};
  std::atomic<bool> failed_{false};
  std::exception_ptr failure_;
  std::uint64_t forks_ = fork_count();
  int started_ = 1;  // the caller has seat 0
  int threads_ = 0;
  TaskFunction function_ = nullptr;
  const void* closure_ = nullptr;
};

std::atomic<ThreadPool*> host_pool{nullptr};
thread_local bool is_in_host_pool = false;  // waiting for that pool from inside it could deadlock

thread_local ThreadPool* awake_pool = nullptr;
thread_local std::chrono::steady_clock::time_point awake_until;

void run_in_host_pool(ThreadPool& pool, int threads, std::int64_t tasks, TaskFunction function,
                      const void* closure) {
  std::atomic<std::int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto work = [&](int worker) {
    const bool was_in_pool = std::exchange(is_in_host_pool, true);
    try {
      for (std::int64_t task = 0; (task = next.fetch_add(1, std::memory_order_relaxed)) < tasks;)
        function(closure, task, worker);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    is_in_host_pool = was_in_pool;
  };
  is_in_host_pool ? work(0)
                  : pool.run(static_cast<int>(std::min<std::int64_t>(threads, tasks)), std::cref(work));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

void prefer_awake_pool(ThreadPool& pool) {
  awake_pool = &pool;
  awake_until = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
}

void run_in_pool(int threads, std::int64_t tasks, TaskFunction function, const void* closure) {
  if (ThreadPool* theirs = host_pool.load(std::memory_order_acquire))
    return run_in_host_pool(*theirs, threads, tasks, function, closure);
  if (awake_pool != nullptr && std::chrono::steady_clock::now() > awake_until) awake_pool = nullptr;
  if (awake_pool != nullptr) return run_in_host_pool(*awake_pool, threads, tasks, function, closure);
  if (OwnPool::of_process().try_run(threads, tasks, function, closure)) return;
  for (std::int64_t task = 0; task < tasks; ++task) function(closure, task, 0);
}

}  // namespace detail

namespace {
std::atomic<int> share_of_machine{max_threads};
}  // namespace

void detail::share_machine_between(int processes) {
  const auto cpus = static_cast<int>(std::thread::hardware_concurrency());
  share_of_machine = std::clamp(std::min(cpus, cpu_quota().value_or(cpus)) / processes, 1, max_threads);
}

void set_thread_pool(ThreadPool* pool) { detail::host_pool = pool; }

int available_threads() {
  if (const ThreadPool* pool = detail::host_pool.load(std::memory_order_acquire))
    return std::clamp(pool->size(), 1, max_threads);
  return std::min(detail::process_cpus(), share_of_machine.load(std::memory_order_relaxed));
}

}  // namespace engine
