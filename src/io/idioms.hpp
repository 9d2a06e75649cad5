// An exporter spells some functions out in operators that lose part of their meaning: the value or the
// gradient at a special point, or the place where a gradient stops. The functions here stand in for the
// operator that ends such an idiom. They look back at what is being traced, and restore the meaning.
#pragma once

#include "engine/core/tensor.hpp"

namespace engine::detail::idioms {

/// `atan(y / x)`, plus or minus pi by the sign of y where x is negative, is atan2. Zeros in place of
/// the softmax of a row that is all minus infinity are safe_softmax.
Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false);

/// `x + (f - x)`, where f has gone through a rounding or an argmax, is the straight-through estimator.
Tensor add(const Tensor& a, const Tensor& b);

/// A root of a sum of powers is a norm.
Tensor sqrt(const Tensor& x);
Tensor pow(const Tensor& base, const Tensor& exponent);

/// A mask added to the product of a query and a key that were each scaled is PyTorch's
/// `scaled_dot_product_attention`, which gives zeros to a query that sees no key.
Tensor softmax(const Tensor& x, std::int64_t axis);

}  // namespace engine::detail::idioms
