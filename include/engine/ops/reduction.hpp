/// @file
/// Reductions, running totals and sorting. No axes means all of them, and `keep_dims` leaves the reduced ones
/// with size 1. Results keep the input's dtype unless a function says otherwise. NaN propagates. Reducing
/// nothing gives the identity: 0, 1, the lowest or highest value.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/core/tensor.hpp"

namespace engine {

/// The sum along `axes`, or of all elements. Bools and integers below 64 bits give int64.
Tensor sum(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
/// The mean along `axes`, or of all elements. Integers give float32.
Tensor mean(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
/// The product along `axes`, or of all elements. Bools and integers below 64 bits give int64.
Tensor prod(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
/// The largest element along `axes`, or of all. NaN propagates.
Tensor amax(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
/// The smallest element along `axes`, or of all. NaN propagates.
Tensor amin(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
/// A bool tensor: whether any element along `axes`, or any at all, is not zero.
Tensor any(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
/// A bool tensor: whether every element along `axes`, or of the whole tensor, is not zero.
Tensor all(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);

/// The variance along `axes`, or of all elements: the squared deviations, divided by their count less
/// `correction`. The default is unbiased, as in PyTorch; NumPy's is 0.
Tensor var(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false, double correction = 1);
/// The standard deviation, which is the root of `var`.
Tensor stddev(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false, double correction = 1);
/// `log(sum(exp(x)))` along `axes`, or of all elements, computed without overflow.
Tensor logsumexp(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);

/// The int64 position of the first largest element along an axis, or of the first NaN.
Tensor argmax(const Located<Tensor>& x, std::int64_t axis = -1, bool keep_dims = false);
/// The int64 position of the first smallest element along an axis, or of the first NaN.
Tensor argmin(const Located<Tensor>& x, std::int64_t axis = -1, bool keep_dims = false);

/// Running sums along an axis, each including its own element. Integers below 64 bits give int64.
Tensor cumsum(const Located<Tensor>& x, std::int64_t axis = 0);
/// Running products along an axis, each including its own element. Integers below 64 bits give int64.
Tensor cumprod(const Located<Tensor>& x, std::int64_t axis = 0);
/// `log(cumsum(exp(x)))` along an axis, computed without overflow.
Tensor logcumsumexp(const Located<Tensor>& x, std::int64_t axis = 0);

/// The differences between neighbours along an axis, which gets shorter by one.
Tensor diff(const Located<Tensor>& x, std::int64_t axis = -1);

/// x sorted along an axis, as `argsort` orders it.
Tensor sort(const Located<Tensor>& x, std::int64_t axis = -1, bool descending = false);
/// The int64 positions that sort x along an axis. Equal elements keep their order, and NaN is the largest.
Tensor argsort(const Located<Tensor>& x, std::int64_t axis = -1, bool descending = false);

/// What `top_k` returns: the chosen elements, and their int64 positions along the axis.
struct Top {
  Tensor values;
  Tensor indices;
};
/// The k largest or smallest elements along an axis, the most extreme first. Equal elements keep their order,
/// and NaN is the largest. Throws ValueError if the axis has fewer than k.
Top top_k(const Located<Tensor>& x, const Dim& k, std::int64_t axis = -1, bool largest = true);

/// For each of `values`, the int64 position in the rising vector `sorted` at which it would be inserted:
/// before the elements that equal it or, with `right`, after them.
Tensor searchsorted(const Located<Tensor>& sorted, const Tensor& values, bool right = false);

/// What `unique` returns. All but `values` are int64.
struct Unique {
  Tensor values;   ///< In rising order.
  Tensor indices;  ///< Where each first occurs.
  Tensor inverse;  ///< For each element or slice of the input, its position among `values`.
  Tensor counts;   ///< How often each occurs.
};
/// The distinct elements of x or, given an axis, its distinct slices. Their number depends on the data, so a
/// graph is run in pieces, as with `tensor_as_sizes`.
Unique unique(const Located<Tensor>& x, std::optional<std::int64_t> axis = {});

}  // namespace engine
