#include "engine/nn/transformer.hpp"

#include "core/tensor_detail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "nn/layer_support.hpp"
#include "ops/attention.hpp"
#include "ops/scalar_math.hpp"

namespace engine::nn {

using namespace detail;

namespace {

bool same_handle(const Tensor& a, const Tensor& b) { return identity_of(a) == identity_of(b); }

/// Both masks as one that is added to scores of [batch, heads, queries, keys].
Tensor added_mask(const Tensor& key_padding, const Tensor& pairs, const Tensor& queries) {
  const auto added = [&](const Tensor& mask) {
    return cast(mask.dtype() == DType::boolean ? where(mask, lowest_value<double>, 0) : mask,
                queries.dtype());
  };
  Tensor total;
  if (key_padding.defined()) {
    if (key_padding.rank() != 2)
      fail("MultiheadAttention: key_padding_mask must be [batch, keys], got {}", key_padding.type());
    total = unsqueeze(added(key_padding), {1, 2});
  }
  if (!pairs.defined()) return total;
  const Tensor mask =
      pairs.rank() == 3 ? reshape(added(pairs), {queries.dim(0), queries.dim(1), pairs.dim(1), pairs.dim(2)})
                        : added(pairs);
  return total.defined() ? total + mask : Tensor(mask);
}

MultiheadAttention attention_of(std::int64_t width, std::int64_t heads,
                                const TransformerEncoderLayerOptions& options, bool causal) {
  if (!options.activation) fail("a transformer layer's activation is missing");
  return {width, heads, {.dropout = options.dropout, .batch_first = options.batch_first, .causal = causal}};
}

/// The blocks of which encoder and decoder layers consist.
struct Sublayers {
  Tensor residual(const Tensor& x, LayerNorm& norm, const std::function<Tensor(const Tensor&)>& block) const {
    return options.norm_first ? x + drop(block(norm(x))) : norm(x + drop(block(x)));
  }
  Tensor feed_forward(const Tensor& x, LayerNorm& norm, Dense& first, Dense& second) const {
    return residual(x, norm, [&](const Tensor& y) { return second(drop(options.activation(first(y)))); });
  }
  Tensor drop(const Tensor& x) const { return dropout(x, training ? options.dropout : 0); }

  const TransformerEncoderLayerOptions& options;
  bool training;
};

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : out_proj(child("out_proj", Dense(embed_dim, embed_dim,
                                       {.has_bias = options.has_bias, .bias_init = init::zeros()}))),
      heads_(num_heads),
      options_(options) {
  if (num_heads < 1 || embed_dim % num_heads != 0)
    fail("MultiheadAttention: {} heads do not divide the width {}", num_heads, embed_dim);
  checked_dropout(options.dropout);
  in_proj_weight = parameter("in_proj_weight", init::xavier_uniform(), {3 * embed_dim, embed_dim});
  if (options.has_bias) in_proj_bias = parameter("in_proj_bias", init::zeros(), {3 * embed_dim});
}

/// The queries, keys and values as [batch, heads, length, depth].
Tensors MultiheadAttention::project(const Tensors& sequences) const {
  const Dim width = in_proj_weight.dim(1);
  for (const Tensor& sequence : sequences) {
    if (sequence.rank() != 3 || differ(sequence.dim(2), width))
      fail("MultiheadAttention: expected three axes, the last of size {}, got {}", width, sequence.type());
  }
  Tensors parts;
  if (same_handle(sequences[0], sequences[1]) && same_handle(sequences[0], sequences[2])) {
    parts = split(linear(sequences[0], in_proj_weight, in_proj_bias), 2, Shape(3, width));
  } else {
    const Tensors weights = split(in_proj_weight, 0, Shape(3, width));
    const Tensors biases = in_proj_bias.defined() ? split(in_proj_bias, 0, Shape(3, width)) : Tensors(3);
    for (std::size_t i = 0; i < 3; ++i) parts.push_back(linear(sequences[i], weights[i], biases[i]));
  }
  for (Tensor& part : parts)
    part = transpose(reshape(part, {part.dim(0), part.dim(1), heads_, width / heads_}),
                     options_.batch_first ? Ints{0, 2, 1, 3} : Ints{1, 2, 0, 3});
  return parts;
}

Tensor MultiheadAttention::construct(const Tensor& query, const Tensor& key, const Tensor& value,
                                     const Tensor& key_padding_mask, const Tensor& attn_mask) const {
  const Tensors heads = project({query, key, value});
  const AttentionOptions options{.mask = added_mask(key_padding_mask, attn_mask, heads[0]),
                                 .causal = options_.causal};
  const Tensor blended =
      training() && options_.dropout > 0
          ? cast(matmul(dropout(attention_weights(heads[0], heads[1], options), options_.dropout), heads[2]),
                 heads[2].dtype())
          : attention(heads[0], heads[1], heads[2], options);
  return out_proj(
      reshape(transpose(blended, options_.batch_first ? Ints{0, 2, 1, 3} : Ints{2, 0, 1, 3}), query.shape()));
}

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerEncoderLayerOptions& options)
    : self_attn(child("self_attn", attention_of(d_model, nhead, options, options.causal))),
      dense1(child<Dense>("dense1", d_model, options.dim_feedforward)),
      dense2(child<Dense>("dense2", options.dim_feedforward, d_model)),
      norm1(child<LayerNorm>("norm1", d_model, options.layer_norm_eps)),
      norm2(child<LayerNorm>("norm2", d_model, options.layer_norm_eps)),
      options_(options) {}

Tensor TransformerEncoderLayer::construct(const Tensor& src, const Tensor& src_mask,
                                          const Tensor& src_key_padding_mask) const {
  const Sublayers sublayers{options_, training()};
  const Tensor x = sublayers.residual(
      src, norm1, [&](const Tensor& y) { return self_attn(y, y, y, src_key_padding_mask, src_mask); });
  return sublayers.feed_forward(x, norm2, dense1, dense2);
}

TransformerDecoderLayer::TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const Options& options)
    : self_attn(child("self_attn", attention_of(d_model, nhead, options, options.causal))),
      multihead_attn(child("multihead_attn", attention_of(d_model, nhead, options, false))),
      dense1(child<Dense>("dense1", d_model, options.dim_feedforward)),
      dense2(child<Dense>("dense2", options.dim_feedforward, d_model)),
      norm1(child<LayerNorm>("norm1", d_model, options.layer_norm_eps)),
      norm2(child<LayerNorm>("norm2", d_model, options.layer_norm_eps)),
      norm3(child<LayerNorm>("norm3", d_model, options.layer_norm_eps)),
      options_(options) {}

Tensor TransformerDecoderLayer::construct(const Tensor& tgt, const Tensor& memory, const Tensor& tgt_mask,
                                          const Tensor& memory_mask, const Tensor& tgt_key_padding_mask,
                                          const Tensor& memory_key_padding_mask) const {
  const Sublayers sublayers{options_, training()};
  Tensor x = sublayers.residual(
      tgt, norm1, [&](const Tensor& y) { return self_attn(y, y, y, tgt_key_padding_mask, tgt_mask); });
  x = sublayers.residual(x, norm2, [&](const Tensor& y) {
    return multihead_attn(y, memory, memory, memory_key_padding_mask, memory_mask);
  });
  return sublayers.feed_forward(x, norm3, dense1, dense2);
}

}  // namespace engine::nn
