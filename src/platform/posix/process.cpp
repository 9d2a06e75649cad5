#include "platform/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

#include "platform/threads.hpp"

namespace engine::detail {
namespace {

constinit std::atomic<std::uint64_t> forks{0};
[[maybe_unused]] const int counts_forks = pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

std::int64_t process_id() { return getpid(); }

std::uint64_t fork_count() { return forks.load(std::memory_order_relaxed); }

void sleep_while(const std::atomic<int>& word, int value) { word.wait(value); }

void wake(std::atomic<int>& word) { word.notify_one(); }

void stay_loaded() {
}  // the shared libraries are linked with `-z nodelete`, and macOS keeps those with thread-locals

}  // namespace engine::detail
