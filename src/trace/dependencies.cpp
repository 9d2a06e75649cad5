#include "trace/dependencies.hpp"

#include <algorithm>

#include "core/thread_context.hpp"

namespace engine::detail {

Dependencies Dependencies::of(const std::function<void()>& trace) {
  Dependencies all;
  const ContextScope<&ThreadContext::dependencies> collecting(&all);
  trace();
  for (Item& item : all.items_) {
    item.revision->add(all.watcher_);
    item.traced = item.revision->state();
  }
  return all;
}

void Dependencies::note(std::shared_ptr<Revision> revision, bool is_needed) {
  if (Dependencies* all = thread_context().dependencies)
    all->items_.push_back({std::move(revision), is_needed});
}

bool Dependencies::are_unchanged() const {
  if (const std::uint64_t now = watcher_.changes(); std::exchange(checked_changes_, now) != now) {
    are_unchanged_ = std::ranges::all_of(items_, [](const Item& item) {
      const Revision::State& state = item.revision->state();
      return state == item.traced || (state.has_ended && !item.is_needed);
    });
  }
  return are_unchanged_;
}

}  // namespace engine::detail
