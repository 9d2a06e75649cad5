#include "engine/core/error.hpp"

#include <utility>

#include "core/thread_context.hpp"

namespace engine {

Error::Error(std::string message) : message_(std::move(message)) {
  const std::string site = detail::call_site_text();
  if (!site.empty() && message_.find(site) == std::string::npos) message_.append(" (at ").append(site) += ')';
}

void Error::add_context(std::string_view context) {
  constexpr std::size_t max_contexts = 8;
  if (++contexts_ > max_contexts)
    message_.replace(0, outermost_length_, contexts_ == max_contexts + 1 ? "...: " : "");
  const std::string prefix = std::string(context).append(": ");
  message_.insert(0, prefix);
  outermost_length_ = prefix.size();
}

}  // namespace engine
