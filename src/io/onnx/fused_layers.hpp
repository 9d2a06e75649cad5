#pragma once

#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {

Tensor convert_mixture_of_experts(Call& call);

}  // namespace engine::detail::onnx
