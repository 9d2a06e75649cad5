#pragma once

#include <span>
#include <string>

#include "engine/graph/op.hpp"

namespace engine::detail {

using TensorTypes = SmallVector<TensorType, 2>;

TensorTypes types_of(std::span<const Tensor> tensors);

/// The operator's attributes in their declared order, with defaults filled in and kinds checked.
Attributes complete_attributes(const Op& op, Attributes given);

/// The result types of a call whose attributes are complete. An error names the call.
TensorTypes infer_types(const Op& op, std::span<const TensorType> inputs, const Attributes& attributes);

/// `add(float32[2], float32[3])`
std::string describe_call(const Op& op, std::span<const TensorType> inputs);

/// The elements of a view, for an input that is laid out in a way that allows it.
std::optional<ViewLayout> view_layout(const Op& op, const Operand& input, const Shape& result,
                                      const Attributes& attributes);

Dim count_flops(const Op& op, const OpCall& call, std::span<const TensorType> results);

}  // namespace engine::detail
