#pragma once

#include "engine/io/quantizer.hpp"
#include "engine/nn/lora.hpp"
#include "engine/text/chat.hpp"
#include "engine/text/decoder.hpp"

namespace engine::text {

namespace detail {
struct LoadedModel;
}

/// The options of LanguageModel.
struct ModelOptions {
  ENGINE_RESOURCE_OPTIONS
  /// The most tokens that a session holds. 0 means as many as the model was made for, up to 4096.
  std::int64_t context = 0;
  /// float16 or float32 for the KV cache. By default that is float16 for a GGUF file, and otherwise float32.
  std::optional<DType> cache{};
  ENGINE_NUMERIC_OPTIONS
  /// Where sessions and fine-tuning compute, and where the KV cache and the adapters are kept.
  Device device{};
};

/// A decoder with its tokenizer and chat format. Copies of the handle share the model. Any number of threads
/// may make sessions of it at once, while nothing changes it.
class LanguageModel {
 public:
  /// Loads a Hugging Face folder with safetensors files, or a ".gguf" file. An unknown architecture, or a
  /// setting that would have no effect here, is an UnsupportedError that names it.
  explicit LanguageModel(const std::filesystem::path& path, const ModelOptions& options = {});

  const Tokenizer& tokenizer() const;  ///< The model's own.
  /// The network. A session computes with its adapters as they are when the session is made.
  Decoder& decoder() const;
  /// Throws UnsupportedError if the model has no chat template, or an unknown one.
  const ChatFormat& chat_format() const;
  /// The tokens that end a generation. The first is the one that ends a plain text.
  const TokenIds& stop_tokens() const;
  /// With the context and the cache's dtype filled in.
  const ModelOptions& options() const;
  /// Changes the context of later sessions. Throws ValueError for more than the model was made for.
  void set_context(std::int64_t context) const;

  /// `nn::add_lora` on the decoder. Without targets it adapts the attention's products, and the feed-forward
  /// ones unless those are experts.
  Parameters add_lora(nn::LoraOptions options = {}) const;
  /// Reads the LoRA adapter in a folder that PEFT wrote, in place of any adapters, and returns its
  /// parameters.
  Parameters load_adapter(const std::filesystem::path& folder) const;
  /// Writes the adapters into a folder, as PEFT does.
  void save_adapter(const std::filesystem::path& folder) const;

 private:
  friend class Session;
  std::shared_ptr<detail::LoadedModel> model_;
};

/// The options of `quantize_language_model`.
struct QuantizeOptions {
  /// Q8_0 for int8, Q4_0 for int4, F16 or BF16. With int4 the embedding and the head get Q8_0.
  QuantizeTo to = QuantizeTo::int8;
  /// A PEFT folder whose adapter is merged into the weights first.
  std::filesystem::path adapter{};
  /// Is told how many weights are done, and how many there are.
  std::function<void(std::size_t done, std::size_t total)> progress{};
};

/// What `quantize_language_model` returns.
struct QuantizeReport {
  std::int64_t bytes_before = 0;  ///< Of the weights.
  std::int64_t bytes_after = 0;
  /// The relative L2 error of each matrix, the largest first.
  std::vector<NamedError> errors{};
};

/// Writes a model that LanguageModel loads as a GGUF file, which llama.cpp runs too.
QuantizeReport quantize_language_model(const std::filesystem::path& from, const std::filesystem::path& to,
                                       const QuantizeOptions& options = {});

}  // namespace engine::text
