// Writes a language model as a GGUF file.
#include <engine/engine.hpp>

#include "text/gguf_model.hpp"
#include "text/peft.hpp"
#include "text/tokenizer/pipeline.hpp"

namespace engine::text {

using namespace text::detail;

namespace {

Tensor as_uint32(std::int64_t count) { return Tensor::scalar(static_cast<std::uint32_t>(count)); }
Tensor as_float32(double number) { return Tensor::scalar(static_cast<float>(number)); }

const GgufArchitecture& architecture_of(const DecoderConfig& config) {
  return *std::ranges::find(gguf_architectures, config.family, &GgufArchitecture::family);
}

void write_rotary(const DecoderConfig& config, const std::function<void(const char*, GgufValue)>& set,
                  GgufFile& file) {
  const RotaryOptions& rotary = config.rotary;
  set("rope.freq_base", as_float32(rotary.base));
  if (rotary.scaling == RotaryScaling::llama3) {
    const auto frequencies = [&](const RotaryOptions& options) {
      return Tensor::from(rotary_frequencies(config.head_width, options), {config.head_width / 2});
    };
    file.tensors.emplace(gguf_divisors_name, frequencies({.base = rotary.base}) / frequencies(rotary));
  } else if (rotary.scaling != RotaryScaling::none) {
    set("rope.scaling.type", rotary.scaling == RotaryScaling::yarn ? "yarn" : "linear");
    set("rope.scaling.factor", as_float32(rotary.factor));
  }
  if (rotary.scaling != RotaryScaling::yarn) return;
  set("rope.scaling.original_context_length", as_uint32(rotary.original_length));
  set("rope.scaling.yarn_beta_slow", as_float32(rotary.slow_turns));
  set("rope.scaling.yarn_beta_fast", as_float32(rotary.fast_turns));
  if (rotary.magnitude != 0) set("rope.scaling.yarn_attn_factor", as_float32(rotary.magnitude));
}

/// All of the file but the decoder's weights.
GgufFile describe_folder(const Path& folder, const ModelFiles& model) {
  const DecoderConfig& config = model.config;
  const auto rows_of = [&](const char* name) {
    const auto found = model.weights.find(name);
    return found != model.weights.end() ? found->second.shape()[0].value() : 0;
  };
  GgufFile file{
      gguf_vocabulary_for(load_text(folder / "tokenizer.json"), rows_of("model.embed_tokens.weight")), {}};
  const std::string_view name = architecture_of(config).name;
  file.metadata["general.architecture"] = std::string(name);
  const auto set = [&](const char* key, GgufValue value) {
    file.metadata[fmt::format("{}.{}", name, key)] = std::move(value);
  };
  const auto set_pattern = [&](const char* key, auto member) {
    std::vector<std::uint8_t> flags;
    for (const DecoderConfig::Layer& layer : config.layers) flags.push_back(layer.*member != 0);
    set(key, cast(Tensor::from(flags, {flags.size()}), DType::boolean));
  };
  const std::int64_t window = std::ranges::max(config.layers, {}, &DecoderConfig::Layer::window).window;
  if (window > 0) set_pattern("attention.sliding_window_pattern", &DecoderConfig::Layer::window);
  if (config.family == "smollm3") set_pattern("attention.rope_pattern", &DecoderConfig::Layer::is_rotary);
  const std::int64_t expert_width = rows_of("model.layers.0.mlp.experts.0.up_proj.weight");
  for (const auto& [key, count] :
       {std::pair("block_count", std::ssize(config.layers)),
        {"context_length", config.context},
        {"embedding_length", config.width},
        {"feed_forward_length", rows_of("model.layers.0.mlp.up_proj.weight") + expert_width},
        {"attention.head_count", config.heads},
        {"attention.head_count_kv", config.key_heads},
        {"attention.key_length", config.head_width},
        {"attention.value_length", config.head_width},
        {"attention.sliding_window", window},
        {"rope.dimension_count", config.head_width},
        {"expert_count", rows_of("model.layers.0.mlp.gate.weight")},
        {"expert_used_count", config.experts_per_token},
        {"expert_feed_forward_length", expert_width}}) {
    if (count > 0) set(key, as_uint32(count));
  }
  set("attention.layer_norm_rms_epsilon", as_float32(config.epsilon));
  if (!config.normalizes_experts) set("expert_weights_norm", Tensor::scalar(false));
  write_rotary(config, set, file);

  const Conventions& conventions = model.conventions;
  if (!conventions.chat_template.empty())
    file.metadata["tokenizer.chat_template"] = conventions.chat_template;
  if (conventions.first_token)
    file.metadata["tokenizer.ggml.bos_token_id"] = as_uint32(*conventions.first_token);
  const TokenIds stops = distinct_stop_tokens(conventions);
  for (std::size_t i = 0; i < std::min<std::size_t>(stops.size(), 3); ++i)
    file.metadata[fmt::format("tokenizer.ggml.{}_token_id", std::array{"eos", "eot", "eom"}[i])] =
        as_uint32(stops[i]);
  return file;
}

std::int64_t bytes_of(const FrozenTensor& tensor) {
  const std::optional<Quantization>& blocks = tensor.quantization();
  if (!blocks) return tensor.elements().count() * size_of(tensor.elements().dtype());
  return tensor.shape().count().value() * blocks->bits / 8 + 2 * blocks->scale.count();
}

class WeightConverter {
 public:
  WeightConverter(const ModelFiles& model, Decoder& decoder, const QuantizeOptions& options)
      : model_(model), options_(options) {
    for (const auto& [path, layer] : nn::dense_layers(decoder)) layers_[path + ".weight"] = layer;
  }

  /// Undefined if the model has no such weight.
  FrozenTensor converted(const std::string& name) {
    const bool is_stacked = name.find('*') != std::string::npos;
    Tensors parts;
    for (std::int64_t i = 0; is_stacked && has(expert_name(name, i)); ++i)
      parts.push_back(values_of(expert_name(name, i)));
    if (is_stacked ? parts.empty() : !has(name)) return {};
    const Tensor values = is_stacked ? stack(std::exchange(parts, {})) : values_of(name);
    // A router's choice is sensitive, and it is as small as the vectors.
    const bool stays = values.rank() == 1 || name.ends_with(".gate.weight");
    FrozenTensor stored =
        about(name, [&] { return stays ? FrozenTensor(values) : in_fewer_bits(name, values); });
    report.bytes_after += bytes_of(stored);
    if (stays) return stored;
    const double size = sum(square(values)).item<double>();
    report.errors.push_back(
        {name, size > 0 ? std::sqrt(sum(square(stored.values() - values)).item<double>() / size) : 0});
    return stored;
  }

  QuantizeReport report;

 private:
  /// A head that was the embedding becomes a weight of its own once it is adapted.
  bool has(const std::string& name) const {
    return model_.weights.contains(name) || (layers_.contains(name) && layers_.at(name)->lora_A.defined());
  }

  Tensor values_of(const std::string& name) {
    const nn::Dense* layer = layers_.contains(name) ? layers_.at(name) : nullptr;
    Tensor values = layer != nullptr ? layer->base_weight() : model_.weights.at(name).values();
    if (layer != nullptr && layer->lora_A.defined())
      values = values + matmul(layer->lora_B, layer->lora_A) * layer->adapter_scale();
    if (model_.weights.contains(name)) report.bytes_before += bytes_of(model_.weights.at(name));
    if (options_.progress) options_.progress(std::min(++done_, model_.weights.size()), model_.weights.size());
    const DecoderConfig& config = model_.config;
    const bool reorders =
        is_query_or_key(name) && architecture_of(config).interleaves && !config.rotary.interleaved;
    return reorders ? with_pairs_interleaved(values, config.head_width, true) : values;
  }

  FrozenTensor in_fewer_bits(const std::string& name, const Tensor& values) const {
    const bool wants_blocks = options_.to == QuantizeTo::int8 || options_.to == QuantizeTo::int4;
    if (wants_blocks && values.dim(-1).value() % 32 == 0)
      return quantize_for_gguf(values,
                               options_.to == QuantizeTo::int4 && name.starts_with("model.layers.") ? 4 : 8);
    const Tensor halves =
        cast(values, options_.to == QuantizeTo::bfloat16 ? DType::bfloat16 : DType::float16);
    if (!all(is_finite(halves)).item<bool>())
      fail("it holds NaN, infinity, or a value beyond the range of the half floats");
    return FrozenTensor(halves);
  }

  const ModelFiles& model_;
  const QuantizeOptions& options_;
  std::map<std::string, const nn::Dense*> layers_;
  std::size_t done_ = 0;
};

}  // namespace

QuantizeReport quantize_language_model(const Path& from, const Path& to, const QuantizeOptions& options) {
  if (!is_gguf(to))
    fail("a language model is written as GGUF, so the name must end in .gguf, got {}", utf8_of(to));
  const ModelFiles model = read_model(from);
  Decoder decoder = about(utf8_of(from), [&] { return Decoder(model.config, model.weights); });
  if (!options.adapter.empty()) read_peft_adapter(options.adapter, decoder);
  GgufFile file = is_gguf(from) ? GgufFile{load_gguf_metadata(from), {}} : describe_folder(from, model);
  if (const std::vector<float>& divisors = model.config.rotary.divisors; !divisors.empty())
    file.tensors.emplace(gguf_divisors_name, Tensor::from(divisors, {divisors.size()}));
  const std::map<QuantizeTo, std::int64_t> file_types{
      {QuantizeTo::float16, 1}, {QuantizeTo::int4, 2}, {QuantizeTo::int8, 7}, {QuantizeTo::bfloat16, 32}};
  file.metadata["general.file_type"] = as_uint32(file_types.at(options.to));
  file.metadata["general.quantization_version"] = as_uint32(2);

  WeightConverter converter(model, decoder, options);
  for_each_gguf_name(model.config.layers.size(), [&](const std::string& theirs, const std::string& ours) {
    if (const FrozenTensor stored = converter.converted(ours); stored.defined())
      file.tensors[theirs] = stored;
  });
  save_gguf(file, to);
  std::ranges::stable_sort(converter.report.errors, std::greater(), &NamedError::error);
  return converter.report;
}

}  // namespace engine::text
