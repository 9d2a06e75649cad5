#include "text/models.hpp"

#include <engine/core/file_access.hpp>

Json byte_level_tokenizer(const std::vector<std::string>& special, const std::vector<std::string>& merges) {
  Json vocabulary;
  for (int byte = 0, next = 256; byte < 256; ++byte) {
    const bool is_visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    vocabulary[Json::parse(fmt::format("\"\\u{:04x}\"", is_visible ? byte : next++)).get<std::string>()] =
        byte;
  }
  Json added = Json::array();
  for (const std::string& token : special)
    added.push_back({{"id", 256 + added.size()}, {"content", token}, {"special", true}});
  for (std::size_t id = 256 + added.size(); std::string merge : merges)
    vocabulary[merge.erase(merge.find(' '), 1)] = id++;
  return {{"added_tokens", added},
          {"pre_tokenizer", {{"type", "ByteLevel"}, {"add_prefix_space", false}}},
          {"decoder", {{"type", "ByteLevel"}}},
          {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", merges}}}};
}

TinyModel::TinyModel(const Json& settings)
    : config{{"model_type", "llama"},  {"hidden_size", 32},        {"intermediate_size", 64},
             {"num_hidden_layers", 2}, {"num_attention_heads", 4}, {"num_key_value_heads", 2},
             {"head_dim", 16},         {"rms_norm_eps", 1e-5},     {"max_position_embeddings", 700},
             {"rope_theta", 1e4},      {"eos_token_id", im_end},   {"vocab_size", tiny_vocabulary}} {
  config.update(settings);
  Generator random(7);
  const std::string family = config["model_type"];
  const std::int64_t width = config["hidden_size"];
  const std::int64_t inner = config["intermediate_size"];
  const auto matrix = [&](const std::string& name, std::int64_t rows, std::int64_t columns) {
    // A float16 file then holds them exactly.
    weights[name + ".weight"] =
        cast(random.normal({rows, columns}, 0, 1.5 / std::sqrt(columns), DType::float16), DType::float32);
  };
  const auto gain = [&](const std::string& name, std::int64_t size) {
    weights[name + ".weight"] = random.normal({size}, 1, 0.2);
  };
  matrix("model.embed_tokens", tiny_vocabulary, width);
  if (!config.value("tie_word_embeddings", false)) matrix("lm_head", tiny_vocabulary, width);
  gain("model.norm", width);
  for (int layer = 0; layer < config["num_hidden_layers"]; ++layer) {
    const auto name = [&](std::string_view rest) { return fmt::format("model.layers.{}.{}", layer, rest); };
    for (const auto& [which, rows] : {std::pair('q', 64), {'k', 32}, {'v', 32}}) {
      matrix(name(fmt::format("self_attn.{}_proj", which)), rows, width);
      if (family == "qwen2")
        weights[name(fmt::format("self_attn.{}_proj.bias", which))] = random.normal({rows});
      if (family.starts_with("qwen3") && which != 'v')
        gain(name(fmt::format("self_attn.{}_norm", which)), 16);
    }
    matrix(name("self_attn.o_proj"), width, 64);
    gain(name("input_layernorm"), width);
    gain(name("post_attention_layernorm"), width);
    const int experts = config.value("num_experts", 0);
    if (experts > 0) matrix(name("mlp.gate"), experts, width);
    for (int expert = 0; expert < std::max(experts, 1); ++expert) {
      const std::string mlp = name(experts > 0 ? fmt::format("mlp.experts.{}", expert) : "mlp");
      matrix(mlp + ".gate_proj", inner, width);
      matrix(mlp + ".up_proj", inner, width);
      matrix(mlp + ".down_proj", width, inner);
    }
  }
  save();
  save_text(byte_level_tokenizer().dump(), path + "/tokenizer.json");
  save_text(Json{{"chat_template", chat_ml}, {"eos_token", "<|im_end|>"}}.dump(),
            path + "/tokenizer_config.json");
}

void TinyModel::save() const {
  save_text(config.dump(), path + "/config.json");
  save_tensors(weights, path + "/model.safetensors");
}

Tensor TinyModel::logits(const text::TokenIds& ids, DType cache) const {
  const auto weight = [&](const std::string& name) {
    return cast(weights.at(name + ".weight"), DType::float64);
  };
  const auto dense = [&](const std::string& name, const Tensor& x) {
    const Tensor y = matmul(x, transpose(weight(name)));
    return weights.contains(name + ".bias") ? y + weights.at(name + ".bias") : y;
  };
  const auto norm = [&](const std::string& name, const Tensor& x) {
    return weights.contains(name + ".weight") ? x / sqrt(mean(x * x, {-1}, true) + 1e-5) * weight(name) : x;
  };
  const auto mlp = [&](const std::string& name, const Tensor& x) {
    const Tensor gate = dense(name + ".gate_proj", x);
    return dense(name + ".down_proj", gate / (1 + exp(-gate)) * dense(name + ".up_proj", x));
  };
  const Dim length = ids.size();
  const Tensor places = unsqueeze(arange(length, DType::float64), {1});
  // As in transformers, the angles are float32.
  const Tensor angles =
      cast(cast(places, DType::float32) * cast(pow(1e4, arange(8, DType::float64) / -8), DType::float32),
           DType::float64);
  const auto turned = [&](const Tensor& x) {
    const Tensors halves = split(x, -1, {8, 8});
    return concat({halves[0] * cos(angles) - halves[1] * sin(angles),
                   halves[1] * cos(angles) + halves[0] * sin(angles)},
                  -1);
  };
  const auto cached = [&](const Tensor& x) { return cast(cast(x, cache), DType::float64); };
  const Tensor behind = places - transpose(places);
  const Tensor is_seen = logical_and(behind >= 0, behind < config.value("sliding_window", 9999));

  Tensor x = gather(weight("model.embed_tokens"), Tensor::from(ids, {length}));
  for (int layer = 0; layer < config["num_hidden_layers"]; ++layer) {
    const auto name = [&](std::string_view rest) { return fmt::format("model.layers.{}.{}", layer, rest); };
    const auto heads = [&, input = norm(name("input_layernorm"), x)](const std::string& which) {
      const Tensor all =
          swap_axes(reshape(dense(name("self_attn." + which + "_proj"), input), {length, -1, 16}), 0, 1);
      return norm(name("self_attn." + which + "_norm"), which == "q" ? all : repeat_interleave(all, 2, 0));
    };
    const Tensor scores = matmul(turned(heads("q")), swap_axes(cached(turned(heads("k"))), 1, 2)) / 4;
    x = x +
        dense(name("self_attn.o_proj"),
              flatten(swap_axes(matmul(softmax(where(is_seen, scores, -inf)), cached(heads("v"))), 0, 1), 1));
    const Tensor input = norm(name("post_attention_layernorm"), x);
    if (!config.contains("num_experts")) {
      x = x + mlp(name("mlp"), input);
      continue;
    }
    Tensor shares = softmax(dense(name("mlp.gate"), input));
    shares = where(shares >= slice(sort(shares), 1, -2, -1), shares, 0);
    if (config.value("norm_topk_prob", false)) shares = shares / sum(shares, {1}, true);
    for (int expert = 0; expert < config["num_experts"]; ++expert)
      x = x + slice(shares, 1, expert, expert + 1) * mlp(name(fmt::format("mlp.experts.{}", expert)), input);
  }
  return cast(
      dense(weights.contains("lm_head.weight") ? "lm_head" : "model.embed_tokens", norm("model.norm", x)),
      DType::float32);
}

text::TokenIds some_tokens(std::int64_t count, std::uint64_t seed) {
  return Generator(seed).uniform({count}, 0, 256, DType::int64).to_vector<text::TokenId>();
}
