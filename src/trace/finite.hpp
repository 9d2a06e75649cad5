// The check mode: finding the first operator that gives NaN or infinity.
#pragma once

#include "ir/ir.hpp"

namespace engine::detail {

/// Throws RuntimeError for NaN in a result, and for an infinity that no input explains. So a mask of -inf
/// may pass through.
void require_finite(std::span<const Tensor> inputs, std::span<const Tensor> results);

/// Puts that check behind each operator that computes floats.
void add_finite_checks(Ir& ir);

}  // namespace engine::detail
