#include "core/call_site.hpp"

#include <fmt/core.h>

namespace engine::detail {

SourceLine& current_source_line() noexcept {
  thread_local SourceLine current;
  return current;
}

std::string call_site_text() {
  const auto [file, line] = current_source_line();
  return file == nullptr ? std::string() : fmt::format("{}:{}", file, line);
}

}  // namespace engine::detail
