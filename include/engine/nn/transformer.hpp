// Sequences are [length, batch, width], or [batch, length, width] with `batch_first`. In a bool mask, true
// means "may not attend"; a floating mask is added to the scores.
#pragma once

#include "engine/nn/layers.hpp"
#include "engine/nn/normalization.hpp"

namespace engine::nn {

struct MultiheadAttentionOptions {
  /// On the attention weights, while training.
  double dropout = 0;
  bool has_bias = true;
  bool batch_first = false;
  /// Query i sees the keys up to i.
  bool causal = false;
};

class MultiheadAttention : public CellOf<MultiheadAttention> {
 public:
  using Options = MultiheadAttentionOptions;

  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});

  /// `key_padding_mask` is [batch, keys]; `attn_mask` is [queries, keys] or [batch * heads, queries, keys].
  Tensor construct(const Tensor& query, const Tensor& key, const Tensor& value,
                   const Tensor& key_padding_mask = {}, const Tensor& attn_mask = {}) const;

  Parameter in_proj_weight;  // for the queries, the keys and the values
  Parameter in_proj_bias;
  Dense& out_proj;

 private:
  Tensors project(const Tensors& sequences) const;

  std::int64_t heads_;
  MultiheadAttentionOptions options_;
};

struct TransformerEncoderLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::function<Tensor(const Tensor&)> activation = relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  /// Normalises the input of each block, not the sum after it.
  bool norm_first = false;
  bool causal = false;
};

class TransformerEncoderLayer : public CellOf<TransformerEncoderLayer> {
 public:
  using Options = TransformerEncoderLayerOptions;

  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerEncoderLayerOptions& options = {});
  Tensor construct(const Tensor& src, const Tensor& src_mask = {},
                   const Tensor& src_key_padding_mask = {}) const;

  MultiheadAttention& self_attn;
  Dense& dense1;
  Dense& dense2;
  LayerNorm& norm1;
  LayerNorm& norm2;

 private:
  TransformerEncoderLayerOptions options_;
};

}  // namespace engine::nn
