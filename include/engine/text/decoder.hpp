#pragma once

#include "engine/nn/layers.hpp"
#include "engine/ops/rotary.hpp"

namespace engine::text {

/// What a decoder's weights do not say about it.
struct DecoderConfig {
  /// One layer's attention.
  struct Layer {
    std::int64_t window = 0;  ///< How many keys a query sees, or 0 for all.
    bool is_rotary = true;
  };

  std::string family;  ///< Hugging Face's `model_type`, such as "llama" or "qwen3_moe".
  std::vector<Layer> layers{};
  std::int64_t width = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_width = 0;
  std::int64_t context = 0;  ///< The most tokens that it was made for.
  double epsilon = 1e-6;     ///< Of the RMS norms.
  RotaryOptions rotary{};
  std::int64_t experts_per_token = 0;
  bool normalizes_experts = true;  ///< Whether the chosen experts' weights are scaled to sum to 1.
};

/// Weights by the names that Hugging Face gives a Llama's, such as "model.layers.0.mlp.up_proj.weight".
using Weights = std::map<std::string, FrozenTensor>;

/// The transformer of Llama and its relatives, with or without experts. Its weights are frozen, and it
/// computes in float32. Its products are `nn::Dense` layers under their Hugging Face paths, so they take
/// adapters.
class Decoder : public nn::CellOf<Decoder> {
 public:
  /// Biases, norms of the queries and keys, experts and an untied head are used where the weights have them.
  /// Throws FileError for a weight that is missing, has another shape or would stay unused.
  Decoder(const DecoderConfig& config, Weights weights);

  /// From ids of [batch, length] to the logits of each next token, [batch, length, vocabulary].
  Tensor construct(const Tensor& ids) { return head_(states(ids)); }
  /// The inputs of the head: [batch, length, width].
  Tensor states(const Tensor& ids);
  /// The last layer, from the states to the logits.
  nn::Dense& head() const { return head_; }

  /// The graph that takes one sequence further. Its inputs are "ids" of [1, count] and the "rows" among them
  /// for which it gives "logits". The others are the KV cache, in this dtype, as `cache_state` names them.
  Graph step_graph(DType cache);
  /// The `state` with which to compile `step_graph`.
  std::vector<State> cache_state(std::int64_t max_length) const;

  /// Makes training keep only each layer's input, and compute the rest again for the gradient.
  void recompute_layers();

  const DecoderConfig& config() const { return config_; }  ///< As it was given.
  /// The number of logits for a token, which may exceed the tokenizer's size.
  std::int64_t vocabulary() const { return head_.weight_shape()[0].value(); }

 private:
  struct Stack;

  DecoderConfig config_;
  Stack& stack_;
  nn::Dense& head_;
};

}  // namespace engine::text
