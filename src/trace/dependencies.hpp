#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace engine::detail {

/// The objects whose settings a trace has built into its graph, such as a cell and its phase.
class Dependencies {
 public:
  /// Changes with those settings, together with `edits()`. Nothing once the object is gone.
  using Version = std::function<std::optional<std::uint64_t>()>;

  /// Those that `trace` notes, as it leaves them.
  static Dependencies of(const std::function<void()>& trace);
  static void note(Version version);

  /// Whether the graph is still what a new trace would give.
  bool are_unchanged() const;

 private:
  struct Item {
    Version version;
    std::optional<std::uint64_t> traced{};
  };

  std::vector<Item> items_;
  mutable std::uint64_t checked_edits_ = 0;
  mutable bool are_unchanged_ = true;
};

}  // namespace engine::detail
