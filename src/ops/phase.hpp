// The layers of an imported model that act differently in training. Each has the attribute "training", which
// decides in a plain run of the graph, and which a GraphCell sets to its own phase.
#pragma once

#include <vector>

#include "engine/graph/op.hpp"

namespace engine::detail {

std::vector<Op> phase_ops();

bool follows_phase(const Op& op);

/// The inputs of "running_batch_norm" from this one on are the statistics. Its results after the first are
/// their next values.
inline constexpr std::size_t first_running_statistic = 3;

}  // namespace engine::detail
