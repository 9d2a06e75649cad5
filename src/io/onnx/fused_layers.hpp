#pragma once

#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {

/// For x of [batch, channels, ...]. Gamma and beta have an entry per channel, or per group.
Tensor group_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, const Dim& groups,
                  double epsilon);

Tensor convert_mixture_of_experts(Call& call);

}  // namespace engine::detail::onnx
