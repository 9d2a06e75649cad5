#pragma once

#include <algorithm>
#include <list>

namespace engine::detail {

/// A few entries, of which the one unused for longest makes room for a new one. It takes no lock.
template <class Entry>
class LruCache {
 public:
  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  /// Null if none matches.
  template <class Matches>
  const Entry* find(const Matches& matches) {
    const auto found = std::ranges::find_if(entries_, matches);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return &*found;
  }

  /// The entry that matches, or else a new one from `make`.
  template <class Matches, class Make>
  const Entry& get(const Matches& matches, const Make& make) {
    if (const Entry* found = find(matches)) return *found;
    entries_.push_front(make());
    if (entries_.size() > capacity_) entries_.pop_back();
    return entries_.front();
  }

  bool is_full() const { return entries_.size() == capacity_; }
  void clear() { entries_.clear(); }

 private:
  std::size_t capacity_;
  std::list<Entry> entries_;
};

}  // namespace engine::detail
