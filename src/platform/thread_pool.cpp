// One pool per process, whose workers the callers claim for one loop at a time. Each participant of a loop
// starts on its own range of the tasks, so that consecutive kernels find their rows in the same core's cache,
// and then helps with the others' ranges. The caller never waits for a worker that has not joined, so a
// sleeping worker costs only parallelism.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <system_error>
#include <thread>
#include <utility>

#include "engine/core/host.hpp"
#include "engine/core/parallel.hpp"
#include "platform/process.hpp"
#include "platform/threads.hpp"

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

struct Loop;

/// A participant's place in a loop.
struct alignas(64) Seat {
  enum State : int { idle, asleep, invited, working };

  std::atomic<int> state{idle};
  int number = 0;
  Loop* loop = nullptr;
  std::atomic<std::int64_t> next{0};
  std::int64_t end = 0;
};

struct Loop {
  Loop(TaskFunction task_function, const void* its_closure) : function(task_function), closure(its_closure) {}

  /// Helpers share one cursor over the ranges, so that none is found empty by all of them.
  void work(Seat& own) {
    const auto drain = [&](Seat& seat) {
      for (std::int64_t task = 0; seat.next.load(std::memory_order_relaxed) < seat.end &&
                                  (task = seat.next.fetch_add(1, std::memory_order_relaxed)) < seat.end;)
        function(closure, task, own.number);
    };
    try {
      drain(own);
      if (count == 2) return drain(*seats[1 - own.number]);
      for (int open = first_open.load(std::memory_order_relaxed); open < count;) {
        drain(*seats[open]);
        if (first_open.compare_exchange_strong(open, open + 1, std::memory_order_relaxed)) ++open;
      }
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  }

  TaskFunction function;
  const void* closure;
  int count = 0;
  std::atomic<int> first_open{0};
  std::atomic<bool> has_failed{false};
  std::exception_ptr failure;
  std::array<Seat*, max_threads> seats;  // the first `count`, of which the first is the caller's
};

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

  void run(int threads, std::int64_t tasks, TaskFunction function, const void* closure) {
    Seat own;
    Loop loop(function, closure);
    loop.seats[loop.count++] = &own;
    claim_workers(loop, threads, tasks);
    const std::span seats(loop.seats.data(), loop.count);
    for (int i = 0; i < loop.count; ++i) {
      seats[i]->number = i;
      seats[i]->loop = &loop;
      seats[i]->next.store(tasks * i / loop.count, std::memory_order_relaxed);
      seats[i]->end = tasks * (i + 1) / loop.count;
    }
    for (Seat* seat : seats.subspan(1)) {
      if (seat->state.exchange(Seat::invited) == Seat::asleep) wake(seat->state);
    }
    loop.work(own);
    for (Seat* seat : seats.subspan(1)) dismiss(*seat);
    for (Seat* seat : seats.subspan(1))
      is_claimed_[seat - seats_.data()].store(false, std::memory_order_release);
    callers_.fetch_sub(1, std::memory_order_relaxed);
    if (loop.failure) std::rethrow_exception(loop.failure);
  }

 private:
  /// Callers that overlap divide the pool evenly.
  void claim_workers(Loop& loop, int threads, std::int64_t tasks) {
    const int callers = callers_.fetch_add(1, std::memory_order_relaxed) + 1;
    const int capacity =
        std::min(std::max({cpus_, threads, started_.load(std::memory_order_relaxed) + 1}), max_threads);
    const std::int64_t wanted =
        std::min<std::int64_t>(std::min(threads, (capacity + callers - 1) / callers), tasks);
    for (int worker = 0; loop.count < wanted && worker + 1 < capacity && exists(worker); ++worker) {
      if (!is_claimed_[worker].load(std::memory_order_relaxed) &&
          !is_claimed_[worker].exchange(true, std::memory_order_acquire))
        loop.seats[loop.count++] = &seats_[worker];
    }
  }

  /// Starts the next worker when it is first wanted. False if the system has no more threads to give.
  bool exists(int worker) {
    if (worker < started_.load(std::memory_order_acquire)) return true;
    if (!has_threads) return false;
    const std::scoped_lock lock(starting_);
    if (worker < started_) return true;
    if (worker == 0) stay_loaded();
    try {
      std::thread([seat = &seats_[worker]] { serve(*seat); }).detach();
    } catch (const std::exception&) {
      return false;
    }
    ++started_;
    return true;
  }

  [[noreturn]] static void serve(Seat& seat) {
    run_on_process_cpus();
    while (true) {
      if (spin_until([&] { return seat.state.load(std::memory_order_relaxed) == Seat::invited; })) {
        int expected = Seat::invited;
        if (!seat.state.compare_exchange_strong(expected, Seat::working)) continue;
        seat.loop->work(seat);
        seat.state.store(Seat::idle, std::memory_order_release);
      } else if (int expected = Seat::idle; seat.state.compare_exchange_strong(expected, Seat::asleep)) {
        sleep_while(seat.state, Seat::asleep);
      }
    }
  }

  /// Withdraws the invitation, or waits for the worker that took it.
  static void dismiss(Seat& seat) {
    int expected = Seat::invited;
    if (seat.state.compare_exchange_strong(expected, Seat::idle)) return;
    while (!spin_until([&] { return seat.state.load(std::memory_order_acquire) != Seat::working; })) {
    }
  }

  std::array<Seat, max_threads> seats_;
  std::array<std::atomic<bool>, max_threads> is_claimed_{};
  std::atomic<int> callers_{0};
  std::atomic<int> started_{0};
  std::mutex starting_;
  std::uint64_t forks_ = fork_count();
  int cpus_ = available_threads();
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
  OwnPool::of_process().run(threads, tasks, function, closure);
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
