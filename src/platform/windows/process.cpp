#include "platform/process.hpp"

#include <array>

#include "platform/threads.hpp"
#include "platform/windows/handle.hpp"

namespace engine::detail {
namespace {

/// GCC's library imitates `atomic::wait` here, and can lose a notification.
struct Sleepers {
  static Sleepers& on(const std::atomic<int>& word) {
    static constinit std::array<Sleepers, 64> all{};
    return all[reinterpret_cast<std::uintptr_t>(&word) / 64 % all.size()];
  }

  SRWLOCK lock = SRWLOCK_INIT;
  CONDITION_VARIABLE woken = CONDITION_VARIABLE_INIT;
};

}  // namespace

std::int64_t process_id() { return GetCurrentProcessId(); }

std::uint64_t fork_count() { return 0; }

void sleep_while(const std::atomic<int>& word, int value) {
  auto& [lock, woken] = Sleepers::on(word);
  AcquireSRWLockExclusive(&lock);
  while (word == value) SleepConditionVariableSRW(&woken, &lock, INFINITE, 0);
  ReleaseSRWLockExclusive(&lock);
}

void wake(std::atomic<int>& word) {
  auto& [lock, woken] = Sleepers::on(word);
  // A sleeper that has seen the old value holds the lock until it sleeps.
  AcquireSRWLockExclusive(&lock);
  ReleaseSRWLockExclusive(&lock);
  WakeAllConditionVariable(&woken);
}

void stay_loaded() {
  static const wchar_t inside = 0;
  HMODULE library = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, &inside,
                     &library);
}

}  // namespace engine::detail
