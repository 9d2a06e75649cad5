#include "nn/running_cell.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace engine::detail {
namespace {

/// A cell without a path is part of its caller, as far as messages go.
std::string path_of(const nn::Cell& cell) {
  const std::string& prefix = state_of(cell).prefix;
  return prefix.empty() ? thread_context().cell_path : prefix.substr(0, prefix.size() - 1);
}

}  // namespace

RunningCell::RunningCell(const nn::Cell& cell)
    : cell_(cell),
      caller_(thread_context().running_cell),
      stray_(caller_ != nullptr ? caller_->stray_ : nullptr),
      path_(path_of(cell)) {
  // A member is made after its owner. An older cell is another network, such as a teacher.
  if (caller_ != nullptr && !state_of(cell).is_child &&
      state_of(cell).number > state_of(caller_->cell_).number) {
    stray_ = this;
    Parameters weights = cell.trainable_params();
    for (const RunningCell* outer = caller_; outer != nullptr && !weights.empty(); outer = outer->caller_)
      weights = without(std::move(weights), outer->cell_.get_parameters());
    if (!weights.empty()) reject("its weights would be neither trained nor saved");
  }
}

void RunningCell::require_phase(const nn::Cell& cell) {
  const RunningCell* innermost = thread_context().running_cell;
  if (innermost == nullptr || &innermost->cell_ != &cell || innermost->stray_ == nullptr) return;
  if (state_of(innermost->stray_->caller_->cell_).training() && !state_of(cell).training())
    innermost->stray_->reject("set_train does not reach it");
}

nn::Cell& RunningCell::callee(nn::Cell& cell) {
  const std::vector<Held<nn::Cell>>& all = state_of(cell).replacements;
  if (all.empty()) return cell;
  for (const RunningCell* running = thread_context().running_cell; running != nullptr;
       running = running->caller_) {
    const auto wrapper = std::ranges::find_if(
        all, [&](const auto& each) { return !each.has_ended() && &*each == &running->cell_; });
    if (wrapper == all.end()) continue;
    for (auto earlier = wrapper; earlier != all.begin();) {
      if (!(--earlier)->has_ended() && contains(**wrapper, **earlier)) return **earlier;
    }
    return cell;
  }
  return *all.back();
}

void RunningCell::reject(std::string_view consequence) const {
  fail("{} calls {}, which is not its child, so {}; make it with `child`", caller_->cell_.id(), cell_.id(),
       consequence);
}

}  // namespace engine::detail
