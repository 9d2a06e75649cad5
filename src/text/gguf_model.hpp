// llama.cpp's names for a decoder's settings and weights.
#pragma once

#include "text/model_files.hpp"

namespace engine::text::detail {

struct GgufArchitecture {
  std::string_view name;
  std::string_view family;
  bool interleaves;  // the rotary pairs, for which the rows of the queries' and keys' weights are reordered
};

/// The first with a name is the one that is read.
inline constexpr GgufArchitecture gguf_architectures[] = {
    {"llama", "llama", true},    {"llama", "mistral", true}, {"llama", "mixtral", true},
    {"qwen2", "qwen2", false},   {"qwen3", "qwen3", false},  {"qwen3moe", "qwen3_moe", false},
    {"smollm3", "smollm3", true}};

struct GgufName {
  std::string_view theirs;
  std::string_view ours;
};

inline constexpr GgufName gguf_outer_names[] = {
    {"token_embd", "model.embed_tokens"}, {"output_norm", "model.norm"}, {"output", "lm_head"}};

/// Below "blk.N." and "model.layers.N.". A "*" is each expert's number, which is the first axis of their
/// tensor.
inline constexpr GgufName gguf_layer_names[] = {{"attn_norm", "input_layernorm"},
                                                {"ffn_norm", "post_attention_layernorm"},
                                                {"attn_q", "self_attn.q_proj"},
                                                {"attn_k", "self_attn.k_proj"},
                                                {"attn_v", "self_attn.v_proj"},
                                                {"attn_output", "self_attn.o_proj"},
                                                {"attn_q_norm", "self_attn.q_norm"},
                                                {"attn_k_norm", "self_attn.k_norm"},
                                                {"ffn_gate", "mlp.gate_proj"},
                                                {"ffn_up", "mlp.up_proj"},
                                                {"ffn_down", "mlp.down_proj"},
                                                {"ffn_gate_inp", "mlp.gate"},
                                                {"ffn_gate_exps", "mlp.experts.*.gate_proj"},
                                                {"ffn_up_exps", "mlp.experts.*.up_proj"},
                                                {"ffn_down_exps", "mlp.experts.*.down_proj"}};

inline constexpr const char* gguf_divisors_name = "rope_freqs.weight";

/// Calls `visit(theirs, ours)` with the full names of each weight and bias that a decoder may have.
void for_each_gguf_name(std::size_t layers,
                        const std::function<void(const std::string&, const std::string&)>& visit);
std::string expert_name(std::string name, std::int64_t expert);

}  // namespace engine::text::detail
