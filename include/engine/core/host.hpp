/// @file
/// What a host application controls: memory, threads, output and time. The setters are for the whole process,
/// and any thread may call them.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory_resource>
#include <optional>
#include <stop_token>
#include <string_view>

namespace engine {

/// Sets where tensors, arenas and prepacked weights on the CPU get their memory; null means the C library.
/// The allocator must be thread-safe, and outlive the blocks that it gave. Graphs and handles always use
/// `operator new`.
void set_allocator(std::pmr::memory_resource* allocator);

/// Makes an allocation that would take `memory_in_use` past `bytes` throw MemoryError; `{}` lifts the limit.
void set_memory_limit(std::optional<std::int64_t> bytes);

/// The bytes that tensors, arenas and prepacked weights take on the CPU, without mapped files. Blocks of up
/// to 256 bytes count only if they were made under a limit or a host's allocator.
std::int64_t memory_in_use();

/// The interface through which a host lends the library its own threads; see `set_thread_pool`.
class ThreadPool {
 public:
  virtual ~ThreadPool() = default;

  /// How many calls the pool can make at once. This becomes the default thread count.
  virtual int size() const = 0;
  /// Calls `work(i)` for each i in [0, count), and returns when all have. They never throw or wait for each
  /// other, so any threads may make them in any order. Each thread that runs a model may call this.
  virtual void run(int count, const std::function<void(int)>& work) = 0;
};

/// Runs parallel work on the host's pool or, with null, on the library's own threads. The pool must outlive
/// the runs that begin before it is replaced.
void set_thread_pool(ThreadPool* pool);

/// Sends each line of `print` to `sink`, without its newline, on the thread that prints. Without a sink the
/// lines go to standard output. The library writes nothing else.
void set_log_sink(std::function<void(std::string_view line)> sink);

/// Until the scope ends, this thread's compiled runs and loops throw CancelledError once the token is stopped
/// or the deadline has passed. Scopes nest, and each of them can cancel.
///
/// A run checks between any two kernels. One that assigns to parameters checks only at its start and in its
/// loops, so an optimizer never updates some weights and not others.
class CancelScope {
 public:
  /// The monotonic clock that deadlines refer to.
  using Clock = std::chrono::steady_clock;

  /// Cancels when a stop is requested through `token`, or at the deadline if that comes first.
  explicit CancelScope(std::stop_token token, Clock::time_point deadline = Clock::time_point::max());
  /// Cancels at this time.
  explicit CancelScope(Clock::time_point deadline) : CancelScope({}, deadline) {}
  /// Cancels once this much time has passed, counted from now.
  explicit CancelScope(Clock::duration timeout);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

  /// Throws CancelledError if a scope of this thread has cancelled, for a host's own long loops and kernels.
  static void check();

 private:
  std::stop_token token_;
  Clock::time_point deadline_;
  const CancelScope* outer_;
};

}  // namespace engine
