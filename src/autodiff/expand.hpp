// Tracing only marks gradients and batching. They are expanded once function values are gone, when there is
// nothing left to differentiate or batch but operators, branches and loops.
#pragma once

#include "ir/ir.hpp"

namespace engine::detail {

bool has_transforms(const Ir& ir);

/// Replaces each `gradient` and `vmap` node by what it computes, inner and earlier ones first.
void expand_transforms(Ir& ir);
/// The record for such a node. Asking for it links the pass; see ir/linked_passes.hpp.
const Op& transform_op(op::Id id);

/// Replaces the gradients of operators that have only a decomposition by their parts, which may have
/// transforms. Returns whether there were any.
bool expand_gradients_by_parts(Ir& ir);

/// Drops the markers of regions, once no gradient is left to be taken.
void remove_regions(Ir& ir);

}  // namespace engine::detail
