#pragma once

#include "ir/ir.hpp"

namespace engine::detail {

/// A value of the main block that holds the latest of `values`, which operators in any branch or loop body
/// compute; it is empty if none has run. Nothing if no such operator is there.
std::optional<ValueId> bring_out(Ir& ir, const ValueIds& values);

}  // namespace engine::detail
