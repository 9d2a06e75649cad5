#pragma once

#include <vector>

#include "core/fail.hpp"
#include "engine/ops/define.hpp"
#include "engine/ops/registry.hpp"
#include "engine/ops/tensor_like.hpp"
#include "ir/operators.hpp"

namespace engine::detail {

using Ops = std::vector<Op>;
using G = const GradientCall&;  // keeps each formula on one line

// One per source file. The registry calls them when it is first used.
Ops activation_ops();
Ops arithmetic_ops();
Ops attention_ops();
Ops bit_ops();
Ops clip_ops();
Ops collective_ops();
Ops convolution_ops();
Ops convolution_gradient_ops();
Ops creation_ops();
Ops detection_ops();
Ops determinant_ops();
Ops dump_ops();
Ops fourier_ops();
Ops indexing_ops();
Ops linalg_ops();
Ops logic_ops();
Ops matmul_ops();
Ops movement_ops();
Ops normalization_ops();
Ops ordering_ops();
Ops packing_ops();
Ops pooling_ops();
Ops print_ops();
Ops quantization_ops();
Ops recurrent_ops();
Ops reduction_ops();
Ops rotary_ops();
Ops routing_ops();
Ops scatter_ops();
Ops softmax_ops();
Ops sorting_ops();
Ops state_ops();
Ops strategy_ops();
Ops transcendental_ops();
Ops tree_ops();
Ops view_ops();

/// The dtype in which two operands meet.
DType promoted_dtype(const TensorLike& a, const TensorLike& b);
/// The result has that dtype, or `dtype` if one is given. A number that it would distort makes the operator
/// compute in a wider one.
Tensor apply_promoted(const Op& op, const TensorLike& a, const TensorLike& b,
                      std::optional<DType> dtype = {});
/// Whether a floating dtype holds this number to its full precision: it neither overflows nor underflows.
bool is_in_range(double number, DType dtype);
/// Bools and narrow integers as int64, so that their sums and products do not wrap around.
Tensor as_accumulated(const Tensor& x);
/// `x` if it is floating, else as float32.
Tensor as_floating(const Tensor& x);
/// Half floats as float32, for formulas that need the range or the precision.
Tensor widened(const Tensor& x);

/// Throws unless `shape` broadcasts to `target` without growing it.
void require_broadcasts_to(const Shape& shape, const Shape& target, std::string_view what);

}  // namespace engine::detail
