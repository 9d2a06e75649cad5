#include "ir/origin.hpp"

namespace engine::detail {

Origin make_origin(std::string text) {
  return text.empty() ? nullptr : std::make_shared<const std::string>(std::move(text));
}

Origin current_origin() {
  const Origin& inherited = thread_context().origin;
  return inherited ? inherited : make_origin(call_site_text());
}

}  // namespace engine::detail
