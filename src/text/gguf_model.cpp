#include "text/gguf_model.hpp"

#include <engine/graph/control.hpp>
#include <engine/ops/movement.hpp>

namespace engine::text::detail {
namespace {

void read_gguf_rotary(const Settings& settings, DecoderConfig& config) {
  RotaryOptions& rotary = config.rotary;
  rotary.base = settings.number("rope.freq_base", 1e4);
  rotary.factor = settings.number("rope.scaling.factor", settings.number("rope.scale_linear", 1));
  rotary.original_length = settings.count("rope.scaling.original_context_length", config.context);
  const std::string type = settings.text("rope.scaling.type", "linear");
  if (type == "yarn") {
    rotary.scaling = RotaryScaling::yarn;
    rotary.slow_turns = settings.number("rope.scaling.yarn_beta_slow", 1);
    rotary.fast_turns = settings.number("rope.scaling.yarn_beta_fast", 32);
    rotary.magnitude = settings.number("rope.scaling.yarn_attn_factor", 0);
  } else if (type != "linear" && type != "none") {
    fail<UnsupportedError>("the rope scaling '{}' is not supported", type);
  } else if (type == "linear" && rotary.factor != 0 && rotary.factor != 1) {
    rotary.scaling = RotaryScaling::linear;
  } else {
    rotary.factor = 1;
  }
}

std::vector<DecoderConfig::Layer> read_gguf_layers(const GgufMetadata& metadata,
                                                   const std::string& architecture,
                                                   const Settings& settings) {
  const std::int64_t count = layer_count(settings, "block_count");
  const auto holds_for = [&](const std::string& key, std::int64_t layer, bool otherwise) {
    if (settings.find(key) == nullptr) return otherwise;
    const auto* flags = std::get_if<Tensor>(&metadata.at(architecture + '.' + key));
    if (flags == nullptr || flags->shape() != Shape{count})
      fail<UnsupportedError>("the setting '{}' must have a flag for each layer", key);
    return select(*flags, 0, layer).item<bool>();
  };
  const std::int64_t window = settings.count("attention.sliding_window", 0);
  std::vector<DecoderConfig::Layer> layers;
  layers.reserve(count);
  for (std::int64_t i = 0; i < count; ++i)
    layers.push_back({holds_for("attention.sliding_window_pattern", i, true) ? window : 0,
                      holds_for("attention.rope_pattern", i, architecture != "smollm3" || i % 4 != 3)});
  return layers;
}

DecoderConfig read_gguf_config(const GgufMetadata& metadata) {
  const Json all = settings_in(metadata, "general.");
  const std::string name = Settings(all).text("architecture");
  const auto architecture = std::ranges::find(gguf_architectures, name, &GgufArchitecture::name);
  if (architecture == std::end(gguf_architectures))
    fail<UnsupportedError>(
        "the architecture '{}' is not supported; those are llama, qwen2, qwen3, qwen3moe and smollm3", name);
  if (const Json split = settings_in(metadata, "split."); Settings(split).count("count", 0) > 1)
    fail<UnsupportedError>(
        "this is one part of a split model; join the parts with 'llama-gguf-split --merge'");

  const Json own = settings_in(metadata, name + '.');
  const Settings settings(own);
  DecoderConfig config{std::string(architecture->family)};
  config.layers = read_gguf_layers(metadata, name, settings);
  config.width = settings.count("embedding_length");
  config.heads = settings.count("attention.head_count");
  config.key_heads = settings.count("attention.head_count_kv", config.heads);
  config.head_width =
      settings.count("attention.key_length", config.width / std::max<std::int64_t>(config.heads, 1));
  for (const char* key : {"attention.value_length", "rope.dimension_count"}) {
    if (settings.count(key, config.head_width) != config.head_width)
      fail<UnsupportedError>("the setting '{}' must be the width of a head, {}", key, config.head_width);
  }
  config.context = settings.count("context_length");
  config.epsilon = settings.number("attention.layer_norm_rms_epsilon");
  config.rotary.interleaved = architecture->interleaves;
  read_gguf_rotary(settings, config);
  config.experts_per_token = settings.count("expert_used_count", 0);
  config.normalizes_experts = settings.flag("expert_weights_norm", true);
  if (name == "llama" && config.experts_per_token > 0) config.family = "mixtral";
  // The weights show these, but for the last, which is history.
  for (const char* key : {"vocab_size", "feed_forward_length", "expert_count", "expert_feed_forward_length",
                          "rope.scaling.finetuned"})
    settings.find(key);
  settings.refuse_rest();
  return config;
}

Conventions read_gguf_conventions(const GgufMetadata& metadata) {
  const Json values = settings_in(metadata, "tokenizer.");
  const Settings settings(values);
  const auto token = [&](std::string_view name) {
    const std::string key = fmt::format("ggml.{}_token_id", name);
    return settings.has_key(key) ? std::optional(settings.count(key)) : std::nullopt;
  };
  Conventions conventions{settings.text("chat_template", ""), token("bos"), token("eos")};
  for (const std::string_view name : {"eot", "eom"}) {
    if (token(name)) conventions.stop_tokens.push_back(*token(name));
  }
  return conventions;
}

}  // namespace

void for_each_gguf_name(std::size_t layers,
                        const std::function<void(const std::string&, const std::string&)>& visit) {
  for (const std::string_view suffix : {".weight", ".bias"}) {
    for (const auto& [theirs, ours] : gguf_outer_names)
      visit(fmt::format("{}{}", theirs, suffix), fmt::format("{}{}", ours, suffix));
    for (std::size_t layer = 0; layer < layers; ++layer) {
      for (const auto& [theirs, ours] : gguf_layer_names)
        visit(fmt::format("blk.{}.{}{}", layer, theirs, suffix),
              fmt::format("model.layers.{}.{}{}", layer, ours, suffix));
    }
  }
}

std::string expert_name(std::string name, std::int64_t expert) {
  return name.replace(name.find('*'), 1, std::to_string(expert));
}

Tensor with_pairs_interleaved(const Tensor& rows, std::int64_t head_width, bool interleaves) {
  const Dim heads = rows.dim(0) / head_width;
  const Shape pairs = interleaves ? Shape{heads, 2, head_width / 2, -1} : Shape{heads, head_width / 2, 2, -1};
  return reshape(swap_axes(reshape(rows, pairs), 1, 2), rows.shape());
}

bool is_query_or_key(std::string_view path) {
  return path.find(".q_proj") != std::string_view::npos || path.find(".k_proj") != std::string_view::npos;
}

ModelFiles read_gguf_model(const GgufFile& file) {
  DecoderConfig config = read_gguf_config(file.metadata);
  Weights rest = file.tensors;
  if (const auto divisors = rest.extract(gguf_divisors_name))
    config.rotary.divisors = divisors.mapped().values().to_vector<float>();
  Weights weights;
  for_each_gguf_name(config.layers.size(), [&](const std::string& theirs, const std::string& ours) {
    const auto entry = rest.extract(theirs);
    if (entry.empty()) return;
    const Shape shape = entry.mapped().shape();
    if (ours.find('*') == std::string::npos) return void(weights[ours] = entry.mapped());
    if (shape.size() < 2 || shape[0].value() > std::int64_t{engine::max_layers})
      fail<FileError>("'{}' must hold up to {} experts, got {}", theirs, engine::max_layers,
                      to_string(shape));
    for (std::int64_t i = 0; i < shape[0].value(); ++i) weights[expert_name(ours, i)] = entry.mapped()[i];
  });
  if (!rest.empty())
    fail<UnsupportedError>("the weight '{}' has no place in this decoder", rest.begin()->first);
  return {config, weights, Tokenizer::from_gguf(file.metadata), read_gguf_conventions(file.metadata)};
}

}  // namespace engine::text::detail
