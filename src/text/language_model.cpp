#include "text/model_files.hpp"
#include "text/peft.hpp"

namespace engine::text {
namespace detail {
namespace {

/// Changes when the adapters do, or when one is merged.
std::size_t fingerprint(Decoder& decoder) {
  std::string all;
  const auto hash_of = [](const Tensor& adapter) {
    const Tensor tensor = adapter.to("cpu");
    return std::hash<std::string_view>()(
        std::string_view(static_cast<const char*>(tensor.data()), tensor.count() * sizeof(float)));
  };
  for (const auto& [path, layer] : nn::dense_layers(decoder)) {
    all += fmt::format("{} ", layer->stored_weight().elements().data());
    if (layer->lora_A.defined())
      all += fmt::format("{} {} {} ", hash_of(layer->lora_A), hash_of(layer->lora_B), layer->adapter_scale());
  }
  return std::hash<std::string>()(all);
}

}  // namespace

TokenIds distinct_stop_tokens(const Conventions& conventions) {
  TokenIds all(conventions.last_token ? 1 : 0, conventions.last_token.value_or(0));
  for (const TokenId id : conventions.stop_tokens) {
    if (std::ranges::count(all, id) == 0) all.push_back(id);
  }
  return all;
}

std::int64_t layer_count(const Settings& settings, const std::string& key) {
  constexpr std::int64_t max_layers = 1024;
  const std::int64_t count = settings.count(key);
  if (count > max_layers) fail<FileError>("a model may have {} layers, got {}", max_layers, count);
  return count;
}

ModelFiles read_model(const Path& path) {
  if (is_directory(path)) return read_model_folder(path);
  if (!is_gguf(path))
    fail<FileError>("{}: {}", utf8_of(path),
                    exists(path) ? "a language model is a Hugging Face folder or a .gguf file"
                                 : "there is no such folder or file");
  const GgufFile file = load_gguf(path);
  return about(utf8_of(path), [&] { return read_gguf_model(file); });
}

LoadedModel::LoadedModel(ModelFiles files, Path source, ModelOptions given)
    : path(std::move(source)),
      options(std::move(given)),
      tokenizer(files.tokenizer),
      decoder(about(utf8_of(path), [&] { return Decoder(files.config, std::move(files.weights)); })),
      stop_tokens(distinct_stop_tokens(files.conventions)),
      why_no_chat("the model has no chat template") {
  if (!options.cache) options.cache = is_gguf(path) ? DType::float16 : DType::float32;
  if (options.cache != DType::float16 && options.cache != DType::float32)
    fail("the KV cache must be float16 or float32");
  const Conventions& conventions = files.conventions;
  if (conventions.chat_template.empty()) return;
  const auto spelled = [&](std::optional<TokenId> id) {
    return id && *id < tokenizer.size() ? tokenizer.token(*id) : "";
  };
  try {
    chat_format.emplace(conventions.chat_template, spelled(conventions.first_token),
                        spelled(conventions.last_token));
  } catch (const Error& error) {
    why_no_chat = error.what();  // plain texts still work
    return;
  }
  const std::optional<TokenId> end = tokenizer.find(chat_format->end_of_turn());
  if (end && std::ranges::count(stop_tokens, *end) == 0) stop_tokens.push_back(*end);
}

CompiledGraph LoadedModel::compiled() {
  const std::scoped_lock lock(mutex_);
  const std::size_t wanted = fingerprint(decoder) + options.context;
  if (compiled_ && compiled_for_ == wanted) return *compiled_;
  compiled_.reset();
  if (decoder.training()) decoder.set_train(false);
  compiled_ = compile(
      decoder.step_graph(*options.cache),
      execution_options(options, CompileOptions{.max_plans = 3 * chunk_tokens / chunk_step,
                                                .freeze_parameters = true,
                                                .device = options.device,
                                                .state = decoder.cache_state(options.context + chunk_step)}));
  compiled_for_ = wanted;
  return *compiled_;
}

}  // namespace detail

using namespace text::detail;

LanguageModel::LanguageModel(const Path& path, const ModelOptions& options)
    : model_(std::make_shared<LoadedModel>(read_model(path), path, options)) {
  set_context(options.context != 0 ? options.context
                                   : std::min<std::int64_t>(decoder().config().context, 4096));
}

const Tokenizer& LanguageModel::tokenizer() const { return model_->tokenizer; }
Decoder& LanguageModel::decoder() const { return model_->decoder; }
const TokenIds& LanguageModel::stop_tokens() const { return model_->stop_tokens; }
const ModelOptions& LanguageModel::options() const { return model_->options; }

const ChatFormat& LanguageModel::chat_format() const {
  if (!model_->chat_format) fail<UnsupportedError>("{}: {}", utf8_of(model_->path), model_->why_no_chat);
  return *model_->chat_format;
}

void LanguageModel::set_context(std::int64_t context) const {
  const std::int64_t most = decoder().config().context;
  if (context < 1 || context > most)
    fail("the context must be from 1 to the model's {} tokens, got {}", most, context);
  model_->options.context = context;
}

Parameters LanguageModel::add_lora(nn::LoraOptions options) const {
  if (options.targets.empty()) {
    options.targets = {"q_proj", "k_proj", "v_proj", "o_proj"};
    if (decoder().config().experts_per_token == 0)
      options.targets.insert(options.targets.end(), {"gate_proj", "up_proj", "down_proj"});
  }
  Parameters adapters = nn::add_lora(decoder(), options);
  decoder().to(model_->options.device);
  return adapters;
}

Parameters LanguageModel::load_adapter(const Path& folder) const {
  Parameters adapters = read_peft_adapter(folder, decoder());
  decoder().to(model_->options.device);
  return adapters;
}

void LanguageModel::save_adapter(const Path& folder) const {
  write_peft_adapter(folder, decoder(), model_->path);
}

}  // namespace engine::text
