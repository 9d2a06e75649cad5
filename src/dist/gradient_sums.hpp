#pragma once

#include "engine/graph/op.hpp"
#include "engine/ops/parameter.hpp"

namespace engine::detail {

struct WeightGradients {
  Tensors values;
  /// Empty, or a bool scalar for each: where it is false, the value holds nothing.
  Tensors used;
};

/// The sums of all ranks' gradients; a weight is used if any rank used it. They travel in buckets that follow
/// from the weights alone, outside any branch, so it does not matter which way each rank took through the
/// network.
WeightGradients summed_over_ranks(const Parameters& weights, WeightGradients own);

/// (gradients..., their flags...) -> a vector that will hold the sums
const Op& begin_sum_op();

}  // namespace engine::detail
