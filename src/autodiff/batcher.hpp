#pragma once

#include "ir/ir.hpp"

namespace engine::detail {

/// Records the block applied to each example, given its arguments with the batch in front. All results have
/// that axis too. What has no rule for a whole batch, such as a loop, is recorded once per example.
Tensors run_batched(const Ir& ir, const Block& block, const Tensors& arguments);

}  // namespace engine::detail
