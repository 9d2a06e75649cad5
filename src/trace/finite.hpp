// The check mode: finding the first operator that gives NaN or infinity.
#pragma once

#include "ir/ir.hpp"

namespace engine::detail {

/// Throws RuntimeError for NaN in a result, and for an infinity that no input explains. So a mask of -inf
/// may pass through.
void require_finite(std::span<const Tensor> inputs, std::span<const Tensor> results);

/// That check as an operator: (results..., inputs...).
Op check_finite_op();

}  // namespace engine::detail
