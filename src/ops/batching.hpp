// The batch rules that several operators share, and their parts.
#pragma once

#include "engine/ops/movement.hpp"
#include "ir/operators.hpp"

namespace engine::detail {

Shape with_front(const Dim& size, Shape shape);

/// The shape of one example of an input.
Shape example_shape(const BatchCall& call, std::size_t input);
/// The input with axes of size 1 after its batch, so that its examples have this rank.
Tensor aligned(const BatchCall& call, std::size_t input, std::size_t rank);
/// The call with its first `count` inputs repeated for each example, unless they are batched already.
BatchCall with_all_batched(BatchCall call, std::size_t count = SIZE_MAX);

/// For an operator whose inputs broadcast against each other in their leading axes.
Tensors batch_broadcasting(const BatchCall& call);
/// The same if the first input must have every axis.
Tensors batch_broadcasting_to_first(const BatchCall& call);
/// For an operator whose attribute "axis" counts in its first input, which is batched.
Tensors batch_along_axis(const BatchCall& call);
Tensors batch_reduction(const BatchCall& call);

Tensors batch_images(const BatchCall& call, std::size_t images);

/// For an operator whose first inputs, and its result, start with an axis of independent images.
template <std::size_t Images>
Tensors batch_as_images(const BatchCall& call) {
  return batch_images(call, Images);
}

}  // namespace engine::detail
