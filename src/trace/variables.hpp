// A graph holds a variable as it holds a constant, but uses it only through `read` and `assign`. What a read
// gives never changes, so the passes need not know of state; the planner drops the copies that this implies.
#pragma once

#include "engine/graph/op.hpp"

namespace engine::detail {

/// Overwrites the elements of `target`, at once or in each run of the graph being traced.
void overwrite(const Tensor& target, const Tensor& value);
/// Overwrites the first input of an elementwise operator with its result, without a copy where it can.
void apply_in_place(const Op& op, std::span<const Tensor> inputs);

/// The same elements as a new value, which no pass merges, folds or fuses with `x`.
Tensor barrier(const Tensor& x);

}  // namespace engine::detail
