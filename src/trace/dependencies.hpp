#pragma once

#include <functional>

#include "core/revision.hpp"

namespace engine::detail {

/// The objects whose settings a trace has built into its graph, such as a cell and its phase.
class Dependencies {
 public:
  /// Those that `trace` notes, as it leaves them.
  static Dependencies of(const std::function<void()>& trace);
  /// The graph outlives the object, unless that `is_needed`.
  static void note(std::shared_ptr<Revision> revision, bool is_needed = false);

  /// Whether the graph is still what a new trace would give. One thread may ask at a time.
  bool are_unchanged() const;

 private:
  struct Item {
    std::shared_ptr<Revision> revision;
    bool is_needed;
    Revision::State traced{};
  };

  std::vector<Item> items_;
  Watcher watcher_;
  mutable std::uint64_t checked_changes_ = 0;
  mutable bool are_unchanged_ = true;
};

}  // namespace engine::detail
