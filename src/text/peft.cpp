#include "text/peft.hpp"

#include <engine/core/file_access.hpp>
#include <engine/io/tensor_files.hpp>

#include "text/regex.hpp"

namespace engine::text::detail {
namespace {

constexpr const char* adapter_config_name = "adapter_config.json";
constexpr const char* adapter_weights_name = "adapter_model.safetensors";

std::string peft_path(const Decoder& decoder, const std::string& path) {
  const std::string name = decoder.config().family == "mixtral" ? to_mixtral_name(path + '.') : path + '.';
  return name.substr(0, name.size() - 1);
}

std::string peft_name(const std::string& path, char matrix) {
  return fmt::format("base_model.model.{}.lora_{}.weight", path, matrix);
}

/// PEFT's rows are in Hugging Face's order, whichever file the decoder came from.
Tensor reordered(const Decoder& decoder, const std::string& path, const Tensor& b, bool into_decoder) {
  const DecoderConfig& config = decoder.config();
  return config.rotary.interleaved && is_query_or_key(path)
             ? with_pairs_interleaved(b, config.head_width, into_decoder)
             : b;
}

/// Each layer's scale, from its rank.
class AdapterScales {
 public:
  explicit AdapterScales(const Settings& file)
      : alpha_(file.number("lora_alpha", 8)), is_stabilized_(file.flag("use_rslora", false)) {
    if (const std::string type = file.text("peft_type"); type != "LORA")
      fail<UnsupportedError>("the peft_type '{}' is not supported; only LORA is", type);
    if (file.text("bias", "none") != "none") fail<UnsupportedError>("the setting 'bias' is not supported");
    // The others change the base weights too.
    if (const Json* start = file.find("init_lora_weights"); start != nullptr && start->is_string() &&
                                                            *start != "gaussian" && *start != "eva" &&
                                                            *start != "orthogonal")
      fail<UnsupportedError>(
          "the init_lora_weights '{}' is not supported; have PEFT convert it to plain LoRA",
          file.text("init_lora_weights"));
    if (const Json* given = file.find("alpha_pattern")) {
      for (const auto& item : given->items())
        patterns_.emplace_back(Regex(fmt::format(R"((?:^|\.)(?:{})$)", item.key())),
                               Settings(*given).number(item.key()));
    }
    // The weights show these, or they matter only to training.
    for (const char* key :
         {"r", "rank_pattern", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern",
          "lora_dropout", "inference_mode", "auto_mapping", "qalora_group_size", "eva_config"})
      file.find(key);
    file.refuse_rest([](const std::string&, const Json& value) { return value.is_string(); });
  }

  double of(const std::string& path, std::int64_t rank) const {
    const auto own =
        std::ranges::find_if(patterns_, [&](const auto& pattern) { return pattern.first.is_in(path); });
    return (own != patterns_.end() ? own->second : alpha_) /
           (is_stabilized_ ? std::sqrt(rank) : static_cast<double>(rank));
  }

 private:
  double alpha_;
  bool is_stabilized_;
  std::vector<std::pair<Regex, double>> patterns_;
};

}  // namespace

Parameters read_peft_adapter(const Path& folder, Decoder& decoder) {
  const AdapterScales scales =
      with_settings(folder / adapter_config_name, [](const Settings& file) { return AdapterScales(file); });
  NamedTensors rest;
  for (const auto& [name, tensor] : load_tensors(folder / adapter_weights_name))
    rest[from_mixtral_name(name)] = tensor;
  struct Adapter {
    nn::Dense* layer;
    Tensor a;
    Tensor b;
    double scale;
  };
  std::vector<Adapter> adapters;
  const auto layers = nn::dense_layers(decoder);
  about(utf8_of(folder / adapter_weights_name), [&] {
    for (const auto& [path, layer] : layers) {
      if (!rest.contains(peft_name(path, 'A')) || !rest.contains(peft_name(path, 'B'))) continue;
      const Tensor a = rest.extract(peft_name(path, 'A')).mapped();
      const Tensor b = rest.extract(peft_name(path, 'B')).mapped();
      const Shape shape = layer->weight_shape();
      if (a.rank() != 2 || a.dim(0) == 0 || a.dim(1) != shape[1] || b.shape() != Shape{shape[0], a.dim(0)})
        fail<FileError>(
            "the adapter of '{}', {} and {}, does not fit its weight of {}; it may be for another model",
            path, to_string(a.shape()), to_string(b.shape()), to_string(shape));
      adapters.push_back({layer, a, reordered(decoder, path, b, true),
                          scales.of(peft_path(decoder, path), a.dim(0).value())});
    }
    if (!rest.empty())
      fail<UnsupportedError>("'{}' belongs to no layer of this model that takes an adapter",
                             rest.begin()->first);
    if (adapters.empty()) fail<FileError>("it holds no adapter");
  });
  for (const auto& [path, layer] : layers) layer->lora_A = layer->lora_B = Parameter();
  for (const auto& [layer, a, b, scale] : adapters) layer->set_adapter(a, b, scale);
  return decoder.trainable_params();
}

void write_peft_adapter(const Path& folder, Decoder& decoder, const Path& base_model) {
  TensorFile file{{}, {{"format", "pt"}}};
  Json config{
      {"peft_type", "LORA"}, {"task_type", "CAUSAL_LM"}, {"base_model_name_or_path", utf8_of(base_model)},
      {"bias", "none"},      {"lora_dropout", 0.0},      {"inference_mode", true}};
  std::map<std::string, std::set<std::string>> adapted;  // by the path's last part
  std::set<std::string> passed_over;
  for (const auto& [own_path, layer] : nn::dense_layers(decoder)) {
    const std::string path = peft_path(decoder, own_path);
    const std::string kind = path.substr(path.rfind('.') + 1);
    if (!layer->lora_A.defined()) {
      passed_over.insert(kind);
      continue;
    }
    adapted[kind].insert(path);
    file.tensors[peft_name(path, 'A')] = layer->lora_A;
    file.tensors[peft_name(path, 'B')] = reordered(decoder, path, layer->lora_B, false);
    const std::int64_t rank = layer->lora_A.dim(0).value();
    const double alpha = layer->adapter_scale() * static_cast<double>(rank);
    if (config.emplace("r", rank).first.value() != rank) config["rank_pattern"][path] = rank;
    if (config.emplace("lora_alpha", alpha).first.value() != alpha) config["alpha_pattern"][path] = alpha;
  }
  if (adapted.empty()) fail("the model has no adapter to save");
  for (const auto& [kind, paths] : adapted) {
    for (const std::string& target : passed_over.contains(kind) ? paths : std::set{kind})
      config["target_modules"].push_back(target);
  }
  require_replaceable(folder / adapter_config_name);
  save_tensor_file(file, folder / adapter_weights_name);
  save_text(config.dump(2, ' ', false, Json::error_handler_t::replace) + '\n', folder / adapter_config_name);
}

}  // namespace engine::text::detail
