// What tracing notes about ranks, for the passes in dist/passes.hpp.
#pragma once

#include "core/thread_context.hpp"
#include "engine/dist/parallel.hpp"
#include "engine/graph/op.hpp"

namespace engine::detail {

/// The mode of the outermost cell that is running on this thread and has one.
struct ParallelContext {
  bool is_sharded() const { return options.mode >= dist::Mode::semi_auto_parallel; }

  dist::ParallelOptions options;
  /// Whether what has no strategy splits the batch.
  bool splits_batch = false;
  /// A float32 scalar, if defined: 0 if this rank's rows only stand in for none, otherwise 1.
  Tensor has_rows{};
};

/// Null if there is none.
inline const ParallelContext* parallel_context() { return thread_context().parallel; }

class ParallelScope {
 public:
  explicit ParallelScope(const ParallelContext& context) : context_(context) {}

 private:
  ParallelContext context_;
  ContextScope<&ThreadContext::parallel> scope_{&context_};
};

// Each gives the same values, and leaves optional tensors that are undefined alone.

/// With `is_one_grid`, the strategy is that of an operator.
Values with_strategy(const Values& inputs, const dist::Strategy& strategy, bool is_one_grid);
/// A hint holds only in a graph with no other wishes.
Value with_batch_split(const Value& value, bool is_hint = false);
Value on_rank(const Value& value, int rank);

/// The rows of all ranks, which need not move for that. A scalar must be the same on all.
Value from_ranks(const Value& value);
const Op& from_ranks_op();

/// Throws unless these numbers of slices suit a tensor of this type, and the job.
void check_slices(const Ints& slices, const TensorType& type);

}  // namespace engine::detail
