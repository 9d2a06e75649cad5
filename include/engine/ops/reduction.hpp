// No axes means all of them. Results keep the input's dtype, except that sums and products of bools and
// of integers below 64 bits are int64, and the mean of integers is float32. NaN propagates. Reducing nothing
// gives the identity: 0, 1, the lowest or highest value.
#pragma once

#include <cstdint>

#include "engine/core/tensor.hpp"

namespace engine {

Tensor sum(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
Tensor mean(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
Tensor prod(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
Tensor amax(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
Tensor amin(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
Tensor any(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);
Tensor all(const Located<Tensor>& x, const Ints& axes = {}, bool keep_dims = false);

/// The int64 position of the first largest or smallest element, or of the first NaN.
Tensor argmax(const Located<Tensor>& x, std::int64_t axis = -1, bool keep_dims = false);
Tensor argmin(const Located<Tensor>& x, std::int64_t axis = -1, bool keep_dims = false);

/// Running results, each of which includes its own element.
Tensor cumsum(const Located<Tensor>& x, std::int64_t axis = 0);
Tensor cumprod(const Located<Tensor>& x, std::int64_t axis = 0);
Tensor logcumsumexp(const Located<Tensor>& x, std::int64_t axis = 0);

// Equal elements keep their order, and NaN is the largest.
Tensor argsort(const Located<Tensor>& x, std::int64_t axis = -1, bool descending = false);

struct Top {
  Tensor values;
  Tensor indices;
};
Top top_k(const Located<Tensor>& x, const Dim& k, std::int64_t axis = -1, bool largest = true);

}  // namespace engine
