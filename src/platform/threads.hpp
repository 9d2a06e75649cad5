#pragma once

#include <atomic>

namespace engine::detail {

/// WebAssembly has threads only if it is built with -pthread.
#if defined(__EMSCRIPTEN__) && !defined(__EMSCRIPTEN_PTHREADS__)
inline constexpr bool has_threads = false;
#else
inline constexpr bool has_threads = true;
#endif

/// `wait` and `notify_one`, for a word that one thread waits on.
void sleep_while(const std::atomic<int>& word, int value);
void wake(std::atomic<int>& word);

}  // namespace engine::detail
