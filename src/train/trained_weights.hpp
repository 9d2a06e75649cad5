#pragma once

#include "engine/nn/cell.hpp"

namespace engine::detail {

/// Throws if a step that gives `trained` the gradients of the traced `loss` would train nothing, or would
/// leave out a weight that its author cannot have meant to.
void check_trained_weights(const Tensor& loss, const nn::Cell& network, const Parameters& trained);

}  // namespace engine::detail
