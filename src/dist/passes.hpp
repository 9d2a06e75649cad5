// The passes that make one rank's graph from the graph that all ranks traced.
#pragma once

#include "ir/ir.hpp"

namespace engine::detail {

/// Whatever makes work for these passes calls this first; see ir/linked_passes.hpp.
void link_distribution();

/// Whether it has strategies, placed cells, or variables that lie on the ranks by either.
bool is_sharded(const Ir& ir);

/// Replaces each `shard` by a `layout` for each of its tensors. It runs before gradients are expanded, so
/// that the gradient of each gets its layout too.
void resolve_strategies(Ir& ir);
const Op& layout_op();

/// Leaves this rank's part of each operator, with the collectives that the layouts call for. The graph's
/// inputs and outputs stay whole. All ranks must call it.
void partition(Ir& ir);

/// Leaves the updates of served variables to their servers, and has the other ranks fetch what they need.
void serve_variables(Ir& ir);

/// Begins each sum of gradients as soon as the backward pass has computed them.
void overlap_gradient_sums(Ir& ir);

}  // namespace engine::detail
