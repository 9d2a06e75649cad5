#include <engine/engine.hpp>
#include <engine/text/decoder.hpp>

#include "text/settings.hpp"

namespace engine::text {

using text::detail::fail;

namespace {

/// Hands out the weights below a path, each once.
class WeightSource {
 public:
  WeightSource(Weights& weights, std::string prefix) : weights_(weights), prefix_(std::move(prefix)) {}

  WeightSource operator/(const std::string& name) const { return {weights_, prefix_ + name + '.'}; }
  bool has(const std::string& name) const { return weights_.contains(prefix_ + name); }

  /// A size of -1 may be any but 0.
  FrozenTensor take(const std::string& name, const Shape& expected) const {
    const auto entry = weights_.extract(prefix_ + name);
    if (entry.empty()) fail<FileError>("the weight '{}{}' is missing", prefix_, name);
    const Shape shape = entry.mapped().shape();
    if (!std::ranges::equal(shape, expected,
                            [](const Dim& a, const Dim& b) { return a != 0 && (a == b || b == -1); }))
      fail<FileError>("the weight '{}' must be {}, got {}", entry.key(), to_string(expected),
                      to_string(shape));
    return entry.mapped();
  }
  Tensor vector(const std::string& name, const Dim& size) const { return take(name, {size}).values(); }

  nn::Dense dense(const std::string& name, const Dim& inputs, const Dim& outputs) const {
    const FrozenTensor weight = take(name + ".weight", {outputs, inputs});
    return nn::Dense(weight, has(name + ".bias") ? vector(name + ".bias", weight.shape()[0]) : Tensor());
  }

 private:
  Weights& weights_;
  std::string prefix_;
};

/// Where the tokens of a call lie, and what one layer has of the earlier ones.
struct Positions {
  const RotaryEmbedding& rotary;
  Tensor keys{};  // they become those of all the tokens
  Tensor values{};
};

struct Attention : nn::CellOf<Attention> {
  Attention(const DecoderConfig& given, const DecoderConfig::Layer& own, const WeightSource& source)
      : head_width(given.head_width),
        epsilon(given.epsilon),
        layer(own),
        query(child("q_proj", source.dense("q_proj", given.width, given.heads * head_width))),
        key(child("k_proj", source.dense("k_proj", given.width, given.key_heads * head_width))),
        value(child("v_proj", source.dense("v_proj", given.width, given.key_heads * head_width))),
        output(child("o_proj", source.dense("o_proj", given.heads * head_width, given.width))) {
    if (!source.has("q_norm.weight") && !given.family.starts_with("qwen3")) return;
    query_gain = source.vector("q_norm.weight", head_width);
    key_gain = source.vector("k_norm.weight", head_width);
  }

  Tensor attend(const Tensor& x, Positions& at) {
    const auto heads_of = [&](nn::Dense& projection, const Tensor& gain) {
      const Tensor all = projection(x);
      const Tensor heads = reshape(all, {x.dim(0), x.dim(1), all.dim(2) / head_width, head_width});
      return swap_axes(gain.defined() ? rms_norm(heads, gain, epsilon) : heads, 1, 2);
    };
    const auto turned = [&](const Tensor& heads) { return layer.is_rotary ? at.rotary(heads) : heads; };
    const auto append = [](Tensor& cache, const Tensor& fresh) {
      cache = cache.defined() ? concat({cache, cast(fresh, cache.dtype())}, 2) : fresh;
    };
    const Tensor queries = turned(heads_of(query, query_gain));
    append(at.keys, turned(heads_of(key, key_gain)));
    append(at.values, heads_of(value, {}));
    const Tensor y =
        attention(queries, at.keys, at.values, {.causal = true, .cached = true, .window = layer.window});
    return output(flatten(swap_axes(y, 1, 2), 2));
  }

  std::int64_t head_width;
  double epsilon;
  DecoderConfig::Layer layer;
  nn::Dense& query;
  nn::Dense& key;
  nn::Dense& value;
  nn::Dense& output;
  Tensor query_gain;
  Tensor key_gain;
};

struct FeedForward : nn::CellOf<FeedForward> {
  FeedForward(std::int64_t width, const WeightSource& source)
      : gate(child("gate_proj", source.dense("gate_proj", width, -1))),
        up(child("up_proj", source.dense("up_proj", width, gate.weight_shape()[0]))),
        down(child("down_proj", source.dense("down_proj", gate.weight_shape()[0], width))) {}

  Tensor construct(const Tensor& x) {
    const Tensor gates = gate(x);
    return down(up(x) * silu(gates));
  }

  nn::Dense& gate;
  nn::Dense& up;
  nn::Dense& down;
};

struct Experts : nn::CellOf<Experts> {
  Experts(const DecoderConfig& config, const WeightSource& source)
      : chosen(config.experts_per_token),
        normalizes(config.normalizes_experts),
        router(child("gate", source.dense("gate", config.width, -1))) {
    const std::int64_t count = router.weight_shape()[0].value();
    if (chosen < 1 || chosen > count) fail<FileError>("a token cannot go to {} of {} experts", chosen, count);
    for (std::int64_t i = 0; i < count; ++i)
      experts.append(FeedForward(config.width, source / "experts" / std::to_string(i)));
  }

  Tensor construct(const Tensor& x) {
    const auto [shares, indices] = top_k(softmax(router(x)), chosen);
    return call(switch_layer(indices, normalizes ? shares / sum(shares, {-1}, true) : shares, experts), x);
  }

  std::int64_t chosen;
  bool normalizes;
  nn::Dense& router;
  nn::CellList& experts = child<nn::CellList>("experts");
};

struct Block : nn::CellOf<Block> {
  Block(const DecoderConfig& config, std::size_t number, const WeightSource& source)
      : rotary(config.rotary),
        first_gain(source.vector("input_layernorm.weight", config.width)),
        second_gain(source.vector("post_attention_layernorm.weight", config.width)),
        attention(child("self_attn", Attention(config, config.layers[number], source / "self_attn"))),
        mlp(source.has("mlp.gate.weight") ? static_cast<Cell&>(child("mlp", Experts(config, source / "mlp")))
                                          : child("mlp", FeedForward(config.width, source / "mlp"))) {}

  /// For sequences from their start.
  Tensor construct(const Tensor& x) {
    const RotaryEmbedding angles(arange(x.dim(1)), attention.head_width, rotary);
    Positions at{angles};
    return with_mlp(with_attention(x, at));
  }

  Tensor with_attention(const Tensor& x, Positions& at) {
    return x + attention.attend(rms_norm(x, first_gain, attention.epsilon), at);
  }
  Tensor with_mlp(const Tensor& x) { return x + Tensor(mlp(rms_norm(x, second_gain, attention.epsilon))); }

  RotaryOptions rotary;
  Tensor first_gain;
  Tensor second_gain;
  Attention& attention;
  Cell& mlp;
};

const DecoderConfig& checked(const DecoderConfig& config) {
  if (std::min<std::int64_t>({std::ssize(config.layers), config.width, config.heads, config.key_heads,
                              config.head_width, config.context}) < 1)
    fail<FileError>("a decoder's layers, width, heads and context must be positive");
  if (config.heads % config.key_heads != 0 || config.head_width % 2 != 0)
    fail<FileError>("{} heads of keys must divide {} heads, and their width, {}, must be even",
                    config.key_heads, config.heads, config.head_width);
  if (!(config.epsilon >= 0)) fail<FileError>("the norms' epsilon must not be negative");
  return config;
}

std::string cache_name(std::string_view what, std::size_t layer) { return fmt::format("{}.{}", what, layer); }

}  // namespace

struct Decoder::Stack : nn::CellOf<Stack> {
  Stack(const DecoderConfig& config, const WeightSource& source)
      : table(source.take("embed_tokens.weight", {-1, config.width})),
        gain(source.vector("norm.weight", config.width)) {
    for (std::size_t i = 0; i < config.layers.size(); ++i)
      layers.append(Block(config, i, source / "layers" / std::to_string(i)));
  }
  Block& block(std::size_t i) const { return dynamic_cast<Block&>(layers[static_cast<std::int64_t>(i)]); }

  FrozenTensor table;
  Tensor gain;
  nn::CellList& layers = child<nn::CellList>("layers");
};

Decoder::Decoder(const DecoderConfig& config, Weights weights)
    : config_(checked(config)),
      stack_(child("model", Stack(config, {weights, "model."}))),
      head_(child("lm_head",
                  weights.contains("lm_head.weight")
                      ? WeightSource(weights, {}).dense("lm_head", config.width, stack_.table.shape()[0])
                      : nn::Dense(stack_.table))) {
  if (!weights.empty())
    fail<UnsupportedError>("the weight '{}' has no place in this decoder", weights.begin()->first);
  rotary_frequencies(config.head_width, config.rotary);  // which checks the options
}

Tensor Decoder::states(const Tensor& ids) {
  if (ids.rank() != 2) fail("a decoder takes ids of [batch, length], got {}", to_string(ids.type()));
  Tensor x = gather(stack_.table.values(), ids);
  for (std::size_t i = 0; i < config_.layers.size(); ++i) x = stack_.block(i)(x);
  return rms_norm(x, stack_.gain, config_.epsilon);
}

Graph Decoder::step_graph(DType cache) {
  GraphBuilder builder;
  const Tensor ids = builder.input("ids", DType::int64, {1, "count"});
  const Tensor rows = builder.input("rows", DType::int64, {"rows"});
  std::vector<Tensor> past;
  for (const State& state : cache_state(1))
    past.push_back(builder.input(state.input, cache, {1, config_.key_heads, "past", config_.head_width}));

  const RotaryEmbedding rotary(arange(ids.dim(1)) + sizes_as_tensor({past[0].dim(2)}), config_.head_width,
                               config_.rotary);
  Tensor x = gather(stack_.table.values(), ids);
  for (std::size_t i = 0; i < config_.layers.size(); ++i) {
    Positions at{rotary, past[2 * i], past[2 * i + 1]};
    x = stack_.block(i).with_attention(x, at);
    builder.output(cache_name("next_keys", i), at.keys);
    builder.output(cache_name("next_values", i), at.values);
    // After the last attention, no other row matters.
    x = stack_.block(i).with_mlp(i + 1 < config_.layers.size() ? x : gather(x, rows, 1));
  }
  builder.output("logits", head_(rms_norm(squeeze(x, {0}), stack_.gain, config_.epsilon)));
  return builder.finish();
}

std::vector<State> Decoder::cache_state(std::int64_t max_length) const {
  std::vector<State> state;
  for (std::size_t i = 0; i < config_.layers.size(); ++i) {
    state.push_back({cache_name("keys", i), cache_name("next_keys", i), max_length});
    state.push_back({cache_name("values", i), cache_name("next_values", i), max_length});
  }
  return state;
}

void Decoder::recompute_layers() {
  for (const auto& [number, block] : stack_.layers.children()) block->recompute();
}

}  // namespace engine::text
