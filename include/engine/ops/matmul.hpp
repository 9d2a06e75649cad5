#pragma once

#include "engine/core/tensor.hpp"

namespace engine {

struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

/// NumPy's matmul: leading axes broadcast, and a vector counts as a row on the left, a column on the right.
Tensor matmul(const Located<Tensor>& a, const Tensor& b, const MatmulOptions& options = {});

/// `x * weight^T + bias` for a weight of shape [out, in].
Tensor linear(const Located<Tensor>& x, const Tensor& weight, const Tensor& bias = {});

struct AttentionOptions {
  /// Broadcast to [..., queries, keys]. Bool, where true takes part, or added to the scores.
  Tensor mask{};
  /// Multiplies the scores; 0 means 1/sqrt(depth).
  double scale = 0;
  /// Query i sees the keys up to i.
  bool causal = false;
};

/// `softmax(query * key^T * scale + mask) * value` on the last two axes. A query that sees no key gives
/// zeros.
Tensor attention(const Located<Tensor>& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options = {});

}  // namespace engine
