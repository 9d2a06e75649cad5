#include "ir/origin.hpp"

#include "core/call_site.hpp"

namespace engine::detail {
namespace {

thread_local const Origin* inherited = nullptr;

}  // namespace

Origin make_origin(std::string text) {
  return text.empty() ? nullptr : std::make_shared<const std::string>(std::move(text));
}

Origin current_origin() { return inherited != nullptr ? *inherited : make_origin(call_site_text()); }

OriginScope::OriginScope(Origin origin) : origin_(std::move(origin)), outer_(inherited) {
  if (origin_) inherited = &origin_;
}

OriginScope::~OriginScope() { inherited = outer_; }

}  // namespace engine::detail
