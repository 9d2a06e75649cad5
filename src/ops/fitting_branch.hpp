#pragma once

#include "trace/recorder.hpp"

namespace engine::detail {

/// Records a branch on a bool, for a model in which it may be there to avoid just these shapes. An arm that
/// does not fit them becomes a check that no run takes it, and the other is then recorded in line.
Tensors fitting_branch(const Tensor& condition, const BranchArms& arms);

}  // namespace engine::detail
