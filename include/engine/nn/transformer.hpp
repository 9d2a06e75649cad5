/// @file
/// Attention, encoder and decoder layers.
#pragma once

#include "engine/nn/layers.hpp"
#include "engine/nn/normalization.hpp"

namespace engine::nn {

/// The options of MultiheadAttention.
struct MultiheadAttentionOptions {
  /// The probability of dropout on the attention weights, in training mode.
  double dropout = 0;
  bool has_bias = true;
  /// Sequences are [batch, length, width], not [length, batch, width].
  bool batch_first = false;
  /// Query i sees the keys up to i.
  bool causal = false;
};

/// Projects queries, keys and values, applies `attention` in each head, and projects the joined heads.
class MultiheadAttention : public CellOf<MultiheadAttention> {
 public:
  /// Lets `Cell::child` take the options in braces.
  using Options = MultiheadAttentionOptions;

  /// `embed_dim` is the width of the inputs and the output, and `num_heads` must divide it.
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});

  /// Attends over sequences of [length, batch, width] unless `batch_first`; the result has the query's shape.
  /// `key_padding_mask` is [batch, keys], and `attn_mask` is [queries, keys] or
  /// [batch * heads, queries, keys]. In a bool mask true means "may not attend", the opposite of `attention`;
  /// a floating mask is added to the scores.
  Tensor construct(const Tensor& query, const Tensor& key, const Tensor& value,
                   const Tensor& key_padding_mask = {}, const Tensor& attn_mask = {}) const;

  Parameter in_proj_weight;  ///< [3 * width, width], for the queries, the keys and the values.
  Parameter in_proj_bias;    ///< [3 * width], or undefined without `has_bias`.
  Dense& out_proj;

 private:
  Tensors project(const Tensors& sequences) const;

  std::int64_t heads_;
  MultiheadAttentionOptions options_;
};

/// The options of TransformerEncoderLayer and TransformerDecoderLayer.
struct TransformerEncoderLayerOptions {
  /// The width between the two Dense layers.
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::function<Tensor(const Tensor&)> activation = relu;
  double layer_norm_eps = 1e-5;
  /// Sequences are [batch, length, width], not [length, batch, width].
  bool batch_first = false;
  /// Normalises the input of each block, not the sum after it.
  bool norm_first = false;
  /// Position i attends only to the positions up to i.
  bool causal = false;
};

/// Self-attention and then a feed-forward block, each with dropout, a residual sum and a LayerNorm.
class TransformerEncoderLayer : public CellOf<TransformerEncoderLayer> {
 public:
  /// Lets `Cell::child` take the options in braces.
  using Options = TransformerEncoderLayerOptions;

  /// `d_model` is the width of the input and the output, and the number of heads `nhead` must divide it.
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerEncoderLayerOptions& options = {});
  /// Encodes `src`, which is [length, batch, width] unless `batch_first`, and keeps its shape. The masks are
  /// the `attn_mask` and `key_padding_mask` of `MultiheadAttention::construct`.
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

/// Self-attention, attention to an encoder's output and a feed-forward block, each with dropout, a residual
/// sum and a LayerNorm. The option `causal` applies to the self-attention.
class TransformerDecoderLayer : public CellOf<TransformerDecoderLayer> {
 public:
  /// Lets `Cell::child` take the options in braces.
  using Options = TransformerEncoderLayerOptions;

  /// `d_model` is the width of the inputs and the output, and the number of heads `nhead` must divide it.
  TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead, const Options& options = {});
  /// Decodes `tgt`, and keeps its shape. Sequences and masks are as in `TransformerEncoderLayer::construct`.
  Tensor construct(const Tensor& tgt, const Tensor& memory, const Tensor& tgt_mask = {},
                   const Tensor& memory_mask = {}, const Tensor& tgt_key_padding_mask = {},
                   const Tensor& memory_key_padding_mask = {}) const;

  MultiheadAttention& self_attn;
  MultiheadAttention& multihead_attn;
  Dense& dense1;
  Dense& dense2;
  LayerNorm& norm1;
  LayerNorm& norm2;
  LayerNorm& norm3;

 private:
  Options options_;
};

}  // namespace engine::nn
