#include "runtime/arena.hpp"

#include <map>
#include <numeric>
#include <set>

#include "core/integers.hpp"

namespace engine::detail {
namespace {

/// A best-fit allocator that merges neighbouring gaps.
class Gaps {
 public:
  std::int64_t total() const { return total_; }

  std::int64_t take(std::int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(offset);
      if (size > bytes) add(offset + bytes, size - bytes);
      return offset;
    }
    const std::int64_t offset = gap_ending_at(total_);
    remove(offset);
    total_ = checked_add(offset, bytes);
    return offset;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    const std::int64_t start = gap_ending_at(offset);
    const std::int64_t end = offset + bytes + remove(offset + bytes);
    remove(start);
    add(start, end - start);
  }

 private:
  /// The start of the gap that ends here, or `end` itself if none does.
  std::int64_t gap_ending_at(std::int64_t end) const {
    auto gap = by_offset_.lower_bound(end);
    if (gap == by_offset_.begin()) return end;
    --gap;
    return gap->first + gap->second == end ? gap->first : end;
  }

  void add(std::int64_t offset, std::int64_t size) {
    by_offset_[offset] = size;
    by_size_.insert({size, offset});
  }

  /// The size of the gap that started here, or 0.
  std::int64_t remove(std::int64_t offset) {
    const auto gap = by_offset_.extract(offset);
    if (gap.empty()) return 0;
    by_size_.erase({gap.mapped(), offset});
    return gap.mapped();
  }

  std::map<std::int64_t, std::int64_t> by_offset_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
  std::int64_t total_ = 0;
};

}  // namespace

ArenaLayout lay_out_arena(const std::vector<Lifetime>& lifetimes, std::int64_t alignment) {
  std::vector<std::size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](std::size_t i) { return std::pair(lifetimes[i].first, -lifetimes[i].bytes); });
  const auto aligned_size = [&](std::size_t i) { return round_up(lifetimes[i].bytes, alignment); };

  ArenaLayout layout{std::vector<std::int64_t>(lifetimes.size())};
  Gaps gaps;
  std::multimap<std::size_t, std::size_t> alive;  // by last use
  for (const std::size_t block : order) {
    if (lifetimes[block].bytes == 0) continue;
    for (; !alive.empty() && alive.begin()->first < lifetimes[block].first; alive.erase(alive.begin())) {
      gaps.give_back(layout.offsets[alive.begin()->second], aligned_size(alive.begin()->second));
    }
    layout.offsets[block] = gaps.take(aligned_size(block));
    alive.emplace(lifetimes[block].last, block);
  }
  layout.bytes = gaps.total();
  return layout;
}

}  // namespace engine::detail
