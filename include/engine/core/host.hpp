// What a host application controls: memory, threads, output and time. The setters are for the whole process,
// and any thread may call them.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory_resource>
#include <optional>
#include <stop_token>
#include <string_view>

namespace engine {

/// Where tensors, arenas and packed weights on the CPU come from; null for the C library. It must be
/// thread-safe, and outlive the blocks that it gave. Graphs and handles always use `operator new`.
void set_allocator(std::pmr::memory_resource* allocator);

/// An allocation that would take `memory_in_use` past this throws MemoryError.
void set_memory_limit(std::optional<std::int64_t> bytes);

/// The bytes in those blocks, without mapped files. Blocks of up to 256 bytes count only if they were made
/// under a limit or an allocator.
std::int64_t memory_in_use();

/// The host's threads.
class ThreadPool {
 public:
  virtual ~ThreadPool() = default;

  /// How many calls it can make at once. This becomes the default thread count.
  virtual int size() const = 0;
  /// Calls `work(i)` for each i in [0, count), and returns when all have. They never throw or wait for each
  /// other, so any threads may make them in any order. Each thread that runs a model may call this.
  virtual void run(int count, const std::function<void(int)>& work) = 0;
};

/// Null for the library's own threads. The pool must outlive the runs that begin before it is replaced.
void set_thread_pool(ThreadPool* pool);

/// Gets each line of `print`, without its newline, on the thread that prints. Without a sink they go to
/// standard output. The library writes nothing else.
void set_log_sink(std::function<void(std::string_view line)> sink);

/// Until the scope ends, this thread's compiled runs and loops throw CancelledError once the token is stopped
/// or the deadline has passed. Scopes nest, and all hold.
///
/// A run looks between any two kernels. One that assigns to parameters looks only at its start and in its
/// loops, so an optimizer never updates some weights and not others.
class CancelScope {
 public:
  using Clock = std::chrono::steady_clock;

  explicit CancelScope(std::stop_token token, Clock::time_point deadline = Clock::time_point::max());
  explicit CancelScope(Clock::time_point deadline) : CancelScope({}, deadline) {}
  explicit CancelScope(Clock::duration timeout);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

  /// Throws as a run would, for a host's own long loops and kernels.
  static void check();

 private:
  std::stop_token token_;
  Clock::time_point deadline_;
  const CancelScope* outer_;
};

}  // namespace engine
