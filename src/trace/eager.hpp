#pragma once

#include "engine/graph/op.hpp"

namespace engine::detail {

/// Runs a call now, even while tracing. Its attributes are complete. Results are row-major unless they are
/// views, and on the device of any input, whichever backend computed them.
Tensors evaluate(const Op& op, std::span<const Tensor> inputs, const Attributes& attributes,
                 bool may_overwrite_first = false);

}  // namespace engine::detail
