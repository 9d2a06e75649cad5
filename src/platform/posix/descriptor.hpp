#pragma once

#include <cerrno>

#include "platform/system_file.hpp"

namespace engine::detail {

[[noreturn]] inline void fail_with_errno(const char* action) {
  const std::error_code cause(errno, std::generic_category());
  fail_on_file(action, cause);
}

inline int descriptor_of(const SystemFile& file) { return static_cast<int>(file.handle()); }

}  // namespace engine::detail
