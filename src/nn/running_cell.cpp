#include "nn/running_cell.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace engine::detail {
namespace {

thread_local const RunningCell* innermost = nullptr;

}  // namespace

RunningCell::RunningCell(const nn::Cell& cell)
    : cell_(cell), caller_(innermost), stray_(caller_ != nullptr ? caller_->stray_ : nullptr) {
  // A member is made after its owner. An older cell is another network, such as a teacher.
  if (caller_ != nullptr && !CellAccess::state(cell).is_child &&
      CellAccess::state(cell).number > CellAccess::state(caller_->cell_).number) {
    stray_ = this;
    Parameters weights = cell.trainable_params();
    for (const RunningCell* outer = caller_; outer != nullptr && !weights.empty(); outer = outer->caller_)
      weights = without(std::move(weights), outer->cell_.get_parameters());
    if (!weights.empty()) reject("its weights would be neither trained nor saved");
  }
  innermost = this;
}

RunningCell::~RunningCell() { innermost = caller_; }

void RunningCell::require_phase(const nn::Cell& cell) {
  if (innermost == nullptr || &innermost->cell_ != &cell || innermost->stray_ == nullptr) return;
  if (CellAccess::state(innermost->stray_->caller_->cell_).training && !CellAccess::state(cell).training)
    innermost->stray_->reject("set_train does not reach it");
}

nn::Cell& RunningCell::callee(nn::Cell& cell) {
  const std::vector<Held<nn::Cell>>& all = CellAccess::state(cell).replacements;
  if (all.empty()) return cell;
  for (const RunningCell* running = innermost; running != nullptr; running = running->caller_) {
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
