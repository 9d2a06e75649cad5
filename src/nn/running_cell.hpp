#pragma once

#include "core/thread_context.hpp"
#include "nn/cell_state.hpp"

namespace engine::detail {

/// Marks a cell whose `construct` this thread is in. C++ cannot list a class's members, so a member that was
/// not made by `child` shows only here, when it is called.
class RunningCell {
 public:
  /// Throws if the cell is such a member, with weights that nothing would train or save.
  explicit RunningCell(const nn::Cell& cell);

  /// Throws if the cell is running within such a member, and so was not told that its caller trains.
  static void require_phase(const nn::Cell& cell);

  /// The cell that a call of this one goes to, which is itself unless it was replaced. Within a replacement,
  /// that is the cell which it wraps.
  static nn::Cell& callee(nn::Cell& cell);

 private:
  [[noreturn]] void reject(std::string_view consequence) const;

  const nn::Cell& cell_;
  const RunningCell* caller_;
  const RunningCell* stray_;  // the innermost such member around here
  ContextScope<&ThreadContext::cell_path> path_;
  ContextScope<&ThreadContext::running_cell> scope_{this};
};

}  // namespace engine::detail
