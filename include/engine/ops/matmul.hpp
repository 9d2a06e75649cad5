#pragma once

#include "engine/core/tensor.hpp"

namespace engine {

/// Which operands of `matmul` have their last two axes swapped first.
struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

/// The matrix product, as in NumPy: leading axes broadcast, and a vector counts as a row on the left and a
/// column on the right.
Tensor matmul(const Located<Tensor>& a, const Tensor& b, const MatmulOptions& options = {});

/// `x * weight^T + bias` for a weight of shape [out, in].
Tensor linear(const Located<Tensor>& x, const Tensor& weight, const Tensor& bias = {});

/// Sums of products in Einstein's notation, as in NumPy: `einsum("bij,bjk->bik", {a, b})`. An equation may
/// have `...`, and may leave out the arrow. The operands are multiplied from left to right.
Tensor einsum(std::string_view equation, const Tensors& operands,
              const detail::CallSite& site = detail::CallSite::here());

/// The options of `attention`.
struct AttentionOptions {
  /// A mask that broadcasts to [..., queries, keys]. In a bool one true takes part; a floating one is added
  /// to the scores.
  Tensor mask{};
  /// Multiplies the scores; 0 means 1/sqrt(depth).
  double scale = 0;
  /// Query i sees the keys up to its own, which is key i unless `cached` is set.
  bool causal = false;
  /// With `causal`: the queries' own keys are the last ones, and those before them come from a KV cache.
  bool cached = false;
  /// With `causal`: a query sees only this many keys, counting its own. 0 means all.
  std::int64_t window = 0;
};

/// Scaled dot-product attention, `softmax(query * key^T * scale + mask) * value`. Each operand is
/// [..., length, depth]. A query that sees no key gives zeros.
///
/// With [batch, heads, length, depth], the keys and values may have fewer heads than the queries. Each then
/// serves a group of consecutive query heads. They may also be half floats while the queries are float32.
Tensor attention(const Located<Tensor>& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options = {});

}  // namespace engine
