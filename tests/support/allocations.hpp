#pragma once

#include <cstddef>

#if defined(__has_feature)
#define HAS_ASAN __has_feature(address_sanitizer)
#define HAS_TSAN __has_feature(thread_sanitizer)
#elif defined(__SANITIZE_ADDRESS__)
#define HAS_ASAN 1
#define HAS_TSAN 0
#elif defined(__SANITIZE_THREAD__)
#define HAS_ASAN 0
#define HAS_TSAN 1
#else
#define HAS_ASAN 0
#define HAS_TSAN 0
#endif

/// Heap allocations by any thread since the program started.
std::size_t allocation_count();
std::size_t bytes_in_use();

/// Lets this many of the thread's allocations succeed, and fails the next. Under ASan only `operator new` and
/// the callers of `is_allocation_refused` count.
void refuse_allocation_after(std::size_t successes);
bool is_allocation_refused();
/// Calls the refusal off. False if it has not happened.
bool was_allocation_refused();
