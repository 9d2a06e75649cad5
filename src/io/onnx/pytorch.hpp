#pragma once

#include "io/onnx/model.hpp"

namespace engine::detail::onnx {

/// PyTorch's exporters store equal weights once, such as those of all layer norms before training. This gives
/// each its own name again, so that they train apart, and marks which weights the file calls parameters.
void restore_parameters(Model& model);

}  // namespace engine::detail::onnx
