// A model folder of Hugging Face's `transformers`.
#include <engine/core/file_access.hpp>
#include <engine/io/tensor_files.hpp>

#include "text/model_files.hpp"
#include "text/regex.hpp"

namespace engine::text::detail {
namespace {

constexpr std::string_view families[] = {"llama", "mistral",   "mixtral", "qwen2",
                                         "qwen3", "qwen3_moe", "smollm3"};

/// Texts, and settings of training, of decoding or of a file's origin, change no logit.
bool is_harmless(const std::string& key, const Json& value) {
  static const Regex harmless(
      R"(^_|token_ids?$|version|dropout|_pdrop$|^unsloth|^(architectures|auto_map|use_cache|return_dict|initializer_range)"
      R"(|pretraining_tp|is_llama_config|transformers\.js_config|router_aux_loss_coef|router_jitter_noise|id2label|label2id)"
      R"(|output_\w+|gradient_checkpointing|(max|min)_(sequence_)?length|(model_max|seq)_length|do_sample|temperature|top_[kp])"
      R"(|typical_p|num_(beams|beam_groups|return_sequences)|\w+_penalty|\w*no_repeat_ngram_size|chunk_size_feed_forward)"
      R"(|task_specific_params|use_flash_att\w+|max_window_layers)$)");
  return value.is_string() || harmless.is_in(key);
}

void refuse_partial_rotary(const Settings& settings) {
  if (settings.number("partial_rotary_factor", 1) != 1)
    fail<UnsupportedError>("'partial_rotary_factor' is not supported");
}

void read_rope_scaling(const Settings& scaling, DecoderConfig& config) {
  RotaryOptions& rotary = config.rotary;
  rotary.base = scaling.number("rope_theta", rotary.base);
  const std::string type = scaling.text("rope_type", scaling.text("type", "default"));
  // Dynamic scaling starts only beyond the context.
  if (type == "dynamic") scaling.find("factor");
  if (type == "linear") {
    rotary.scaling = RotaryScaling::linear;
  } else if (type == "llama3") {
    rotary.scaling = RotaryScaling::llama3;
    rotary.slow_turns = scaling.number("low_freq_factor");
    rotary.fast_turns = scaling.number("high_freq_factor");
  } else if (type == "yarn") {
    rotary.scaling = RotaryScaling::yarn;
    rotary.slow_turns = scaling.number("beta_slow", 1);
    rotary.fast_turns = scaling.number("beta_fast", 32);
    rotary.magnitude = scaling.number("attention_factor", 0);
    if (!scaling.flag("truncate", true)) fail<UnsupportedError>("YaRN without 'truncate' is not supported");
  } else if (type != "default" && type != "dynamic") {
    fail<UnsupportedError>("the rope type '{}' is not supported", type);
  }
  if (rotary.scaling != RotaryScaling::none) rotary.factor = scaling.number("factor");
  rotary.original_length = scaling.count("original_max_position_embeddings", config.context);
  if (type == "yarn")
    config.context = std::max<std::int64_t>(
        config.context, std::llround(std::clamp<double>(
                            rotary.factor * static_cast<double>(rotary.original_length), 0, INT32_MAX)));
  refuse_partial_rotary(scaling);
  scaling.refuse_rest();
}

void read_layers(const Settings& file, DecoderConfig& config) {
  const std::int64_t count = layer_count(file, "num_hidden_layers");
  const bool is_mistral = config.family == "mistral" || config.family == "mixtral";
  const bool slides = is_mistral || (config.family != "llama" && file.flag("use_sliding_window", false));
  std::int64_t window = 0;
  if (config.family != "llama")
    window =
        file.count("sliding_window", file.has_key("sliding_window") || config.family == "mixtral" ? 0 : 4096);
  for (std::int64_t i = 0; i < count; ++i) {
    DecoderConfig::Layer& layer = config.layers.emplace_back();
    bool is_sliding = config.family == "qwen2" || config.family == "qwen3"
                          ? i >= file.count("max_window_layers", 28)
                          : true;
    if (config.family == "smollm3") {
      const std::int64_t interval = std::max<std::int64_t>(file.count("no_rope_layer_interval", 4), 1);
      layer.is_rotary = file.find("no_rope_layers") != nullptr ? file.at("no_rope_layers").at(i) != 0
                                                               : (i + 1) % interval != 0;
      is_sliding = !layer.is_rotary;
    }
    if (file.find("layer_types") != nullptr) {
      const auto type = file.at("layer_types").at(i).get<std::string>();
      is_sliding = type == "sliding_attention";
      if (type != "full_attention" && !(is_sliding && slides))
        fail<UnsupportedError>("the layer type '{}' is not supported", type);
    }
    layer.window = slides && is_sliding ? window : 0;
  }
}

/// Returns the config, and whether the head may be the embedding.
std::pair<DecoderConfig, bool> read_config(const Settings& file) {
  DecoderConfig config{file.text("model_type")};
  if (std::ranges::count(families, config.family) == 0)
    fail<UnsupportedError>("the architecture '{}' is not supported; those are {}", config.family,
                           fmt::join(families, ", "));
  if (const Json* classes = file.find("architectures"); classes != nullptr && !classes->empty()) {
    if (const auto name = classes->at(0).get<std::string>(); !name.ends_with("ForCausalLM"))
      fail<UnsupportedError>("the architecture '{}' is not a causal language model", name);
  }
  if (const std::string activation = file.text("hidden_act", "silu");
      activation != "silu" && activation != "swish")
    fail<UnsupportedError>("the hidden_act '{}' is not supported", activation);
  const bool is_mixtral = config.family == "mixtral";
  config.width = file.count("hidden_size");
  config.heads = file.count("num_attention_heads");
  config.key_heads = file.count("num_key_value_heads", config.heads);
  config.head_width = file.count(
      "head_dim", config.family == "qwen3" ? 128 : config.width / std::max<std::int64_t>(config.heads, 1));
  config.context = file.count("max_position_embeddings", 2048);
  config.epsilon = file.number("rms_norm_eps", is_mixtral ? 1e-5 : 1e-6);
  config.rotary.base = file.number("rope_theta", is_mixtral ? 1e6 : config.family == "smollm3" ? 2e6 : 1e4);
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (const Json* scaling = file.find(key))
      about(key, [&] { read_rope_scaling(Settings(*scaling), config); });
  }
  refuse_partial_rotary(file);
  read_layers(file, config);
  if (is_mixtral || config.family == "qwen3_moe") {
    config.experts_per_token = file.count("num_experts_per_tok", is_mixtral ? 2 : 8);
    config.normalizes_experts = is_mixtral || file.flag("norm_topk_prob", false);
  }
  // The weights show these.
  for (const char* key :
       {"vocab_size", "intermediate_size", "moe_intermediate_size", "num_experts", "num_local_experts",
        "decoder_sparse_step", "mlp_only_layers", "attention_bias", "mlp_bias"})
    file.find(key);
  const bool is_tied = file.flag("tie_word_embeddings", config.family == "smollm3");
  file.refuse_rest(is_harmless);
  return {config, is_tied};
}

Weights read_weights(const Path& folder) {
  const Path index = folder / "model.safetensors.index.json";
  const Path whole = folder / "model.safetensors";
  if (!exists(whole) && !exists(index))
    fail<FileError>(
        "{}: the folder has no model.safetensors and no index of shards; pytorch_model.bin is not read",
        utf8_of(folder));
  Weights weights;
  for (const auto& entry : load_tensors(exists(whole) ? whole : index)) {
    if (entry.first.ends_with(".rotary_emb.inv_freq"))
      continue;  // old files have it, and it follows from the config
    about(fmt::format("{}: '{}'", utf8_of(folder), entry.first),
          [&] { weights.emplace(from_mixtral_name(entry.first), entry.second); });
  }
  return weights;
}

void add_stop_tokens(const Settings& file, Conventions& conventions) {
  const Json* given = file.find("eos_token_id");
  if (given == nullptr || (given->is_number() && *given < 0)) return;
  for (const Json& id : *given)
    conventions.stop_tokens.push_back(as_count(id, "eos_token_id"));  // a number is its own only item
}

void read_tokenizer_config(const Settings& file, const Tokenizer& tokenizer, Conventions& conventions) {
  for (const auto& [key, id] :
       {std::pair("bos_token", &conventions.first_token), {"eos_token", &conventions.last_token}}) {
    if (const Json* token = file.find(key))
      *id = tokenizer.find(token->is_object() ? Settings(*token).text("content") : file.text(key));
  }
  const Json* templates = file.find("chat_template");
  if (templates == nullptr) return;
  for (const Json& each : *templates) {
    if (each.is_string() || Settings(each).text("name") == "default")
      conventions.chat_template =
          each.is_string() ? each.get<std::string>() : Settings(each).text("template");
  }
}

Conventions read_conventions(const Path& folder, const Tokenizer& tokenizer) {
  Conventions conventions;
  for (const char* name : {"special_tokens_map.json", "tokenizer_config.json"}) {
    if (exists(folder / name))
      with_settings(folder / name,
                    [&](const Settings& file) { read_tokenizer_config(file, tokenizer, conventions); });
  }
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (exists(folder / name))
      with_settings(folder / name, [&](const Settings& file) { add_stop_tokens(file, conventions); });
  }
  if (const Path own = folder / "chat_template.jinja"; exists(own))
    conventions.chat_template = load_text(own);
  return conventions;
}

constexpr std::pair<std::string_view, std::string_view> mixtral_names[] = {
    {".block_sparse_moe.", ".mlp."}, {".w1.", ".gate_proj."}, {".w2.", ".down_proj."}, {".w3.", ".up_proj."}};

std::string with_part_replaced(std::string name, std::string_view from, std::string_view to) {
  const std::size_t at = name.find(from);
  return at == std::string::npos ? name : name.replace(at, from.size(), to);
}

}  // namespace

std::string from_mixtral_name(const std::string& name) {
  std::string own = name;
  for (const auto& [theirs, ours] : mixtral_names) own = with_part_replaced(own, theirs, ours);
  return own;
}

std::string to_mixtral_name(const std::string& name) {
  std::string other = name;
  for (const auto& [theirs, ours] : mixtral_names) other = with_part_replaced(other, ours, theirs);
  return other;
}

ModelFiles read_model_folder(const Path& folder) {
  const auto [config, is_tied] = with_settings(folder / "config.json", read_config);
  const Tokenizer tokenizer(folder / "tokenizer.json");
  ModelFiles files{config, read_weights(folder), tokenizer, read_conventions(folder, tokenizer)};
  if (!is_tied && !files.weights.contains("lm_head.weight"))
    fail<FileError>("{}: the weight 'lm_head.weight' is missing, and tie_word_embeddings is not set",
                    utf8_of(folder));
  return files;
}

}  // namespace engine::text::detail
