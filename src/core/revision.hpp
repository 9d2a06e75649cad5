// How compiled graphs learn that a cell or a parameter has changed, at the cost of one load per call.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace engine::detail {

/// Counts the changes to the objects that it watches. Copies share the count.
class Watcher {
 public:
  std::uint64_t changes() const { return count_->load(std::memory_order_relaxed); }

 private:
  friend class Revision;

  std::shared_ptr<std::atomic<std::uint64_t>> count_ = std::make_shared<std::atomic<std::uint64_t>>();
};

/// The state of one object, as far as a traced graph shows it.
class Revision {
 public:
  struct State {
    std::uint64_t edits = 0;
    /// What may change back, so that an older graph serves again. A cell's phase is one.
    std::uintptr_t setting = 0;
    bool has_ended = false;

    friend bool operator==(const State&, const State&) = default;
  };

  const State& state() const { return state_; }
  /// Any thread may call this.
  void add(const Watcher& watcher);

  void edit() { become({state_.edits + 1, state_.setting}); }
  void set(std::uintptr_t setting) { become({state_.edits, setting}); }
  void end() { become({.has_ended = true}); }
  /// For a change that graphs follow without a new trace, such as to an address.
  void notify() { become(state_); }

 private:
  void become(State state);

  State state_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<std::atomic<std::uint64_t>>> counts_;
};

}  // namespace engine::detail
