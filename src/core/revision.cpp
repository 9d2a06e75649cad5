#include "core/revision.hpp"

namespace engine::detail {

void Revision::add(const Watcher& watcher) {
  const std::scoped_lock lock(mutex_);
  if (counts_.size() == counts_.capacity())
    std::erase_if(counts_, [](const auto& count) { return count.expired(); });
  counts_.emplace_back(watcher.count_);
}

void Revision::become(State state) {
  const std::scoped_lock lock(mutex_);
  state_ = state;
  for (const auto& weak : counts_) {
    if (const auto count = weak.lock()) ++*count;
  }
}

}  // namespace engine::detail
