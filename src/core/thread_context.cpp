#include "core/thread_context.hpp"

#include <fmt/core.h>

namespace engine::detail {

ThreadContext& thread_context() noexcept {
  thread_local ThreadContext context;
  return context;
}

SourceLine& current_source_line() noexcept { return thread_context().source_line; }

std::string call_site_text() {
  const ThreadContext& context = thread_context();
  const auto [file, line] = context.source_line;
  std::string text = file == nullptr ? std::string() : fmt::format("{}:{}", file, line);
  if (!context.cell_path.empty())
    text += fmt::format("{}cell '{}'", text.empty() ? "" : ", ", context.cell_path);
  return text;
}

}  // namespace engine::detail
