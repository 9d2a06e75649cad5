// The split rules that several operators share.
#pragma once

#include "ir/operators.hpp"

namespace engine::detail {

/// The operator's own rule or that of its kind. Without either, or without a rank, every axis is whole.
Splitting splitting_of(const Op& op, const SplitCall& call);

/// 0, 1, ... for `count` axes, and then `whole` for the rest of `rank`.
Ints leading_labels(std::size_t rank, std::size_t count = SIZE_MAX);

/// For axes that broadcast against each other, but for the last `matrix_axes`, which are whole.
Splitting split_broadcasting(const SplitCall& call, std::size_t matrix_axes);
inline Splitting split_elementwise(const SplitCall& call) { return split_broadcasting(call, 0); }
/// For tensors of one rank, all whose axes can be cut but the attribute "axis".
Splitting split_beside_axis(const SplitCall& call);
/// For tensors that all start with a batch and channels.
Splitting split_images(const SplitCall& call);
/// For tensors that are [batch, channels, ...] or [channels].
Splitting split_with_channels(const SplitCall& call);
/// For tensors whose axes before the attribute "axis", or the last, are independent rows. Those at the
/// positions `shared`, counting the inputs and then the outputs, have no rows.
Splitting split_rows(const SplitCall& call, const Ints& shared);
/// For a convolution or one of its gradients. The numbers are positions as above.
Splitting split_convolution(const SplitCall& call, std::size_t x, std::size_t weight, std::size_t y);

}  // namespace engine::detail
