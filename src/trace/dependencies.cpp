#include "trace/dependencies.hpp"

#include <algorithm>
#include <utility>

#include "core/scope_exit.hpp"
#include "core/tensor_detail.hpp"

namespace engine::detail {
namespace {

thread_local Dependencies* collecting = nullptr;

}  // namespace

Dependencies Dependencies::of(const std::function<void()>& trace) {
  Dependencies all;
  {
    const ScopeExit restore([outer = std::exchange(collecting, &all)] { collecting = outer; });
    trace();
  }
  all.checked_edits_ = edits();
  for (Item& item : all.items_) item.traced = item.version();
  return all;
}

void Dependencies::note(Version version) {
  if (collecting != nullptr) collecting->items_.push_back({std::move(version)});
}

bool Dependencies::are_unchanged() const {
  if (const std::uint64_t now = edits(); std::exchange(checked_edits_, now) != now) {
    are_unchanged_ = std::ranges::all_of(items_, [](const Item& item) {
      const std::optional<std::uint64_t> version = item.version();
      return !version || version == item.traced;
    });
  }
  return are_unchanged_;
}

}  // namespace engine::detail
