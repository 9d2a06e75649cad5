#include "platform/process.hpp"

#include "platform/windows/handle.hpp"

namespace engine::detail {

std::int64_t process_id() { return GetCurrentProcessId(); }

std::uint64_t fork_count() { return 0; }

void stay_loaded() {
  static const wchar_t inside = 0;
  HMODULE library = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, &inside,
                     &library);
}

}  // namespace engine::detail
