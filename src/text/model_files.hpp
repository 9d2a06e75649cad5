// What the two forms of a language model have in common.
#pragma once

#include <engine/text/language_model.hpp>
#include <mutex>

#include "text/settings.hpp"

namespace engine::text::detail {

/// A prompt runs in chunks of up to so many tokens. Each size has a plan, so they are padded to whole steps.
inline constexpr std::int64_t chunk_tokens = 256;
inline constexpr std::int64_t chunk_step = 16;

/// How a model's texts start and end.
struct Conventions {
  std::string chat_template{};
  std::optional<TokenId> first_token{};
  std::optional<TokenId> last_token{};
  TokenIds stop_tokens{};
};

/// The last token, and then the other stop tokens.
TokenIds distinct_stop_tokens(const Conventions& conventions);

struct ModelFiles {
  DecoderConfig config;
  Weights weights;
  Tokenizer tokenizer;
  Conventions conventions;
};

/// Throws FileError for more than a model may have.
std::int64_t layer_count(const Settings& settings, const std::string& key);

ModelFiles read_model_folder(const Path& folder);
ModelFiles read_gguf_model(const GgufFile& file);
/// A folder or a GGUF file.
ModelFiles read_model(const Path& path);

/// Mixtral has its own names for its experts. These turn them into the decoder's, and back.
std::string from_mixtral_name(const std::string& name);
std::string to_mixtral_name(const std::string& name);

/// The rows of a query's or key's weight, from pairs that lie half a head apart to neighbours, or back. GGUF
/// files of some families have the latter.
Tensor with_pairs_interleaved(const Tensor& rows, std::int64_t head_width, bool interleaves);
bool is_query_or_key(std::string_view path);

struct LoadedModel {
  LoadedModel(ModelFiles files, Path source, ModelOptions given);

  /// The step graph with the present adapters and context. Sessions share it, and with it the prepacked
  /// weights.
  CompiledGraph compiled();

  Path path;
  ModelOptions options;
  Tokenizer tokenizer;
  Decoder decoder;
  TokenIds stop_tokens;
  std::optional<ChatFormat> chat_format;
  std::string why_no_chat;

 private:
  std::mutex mutex_;
  std::optional<CompiledGraph> compiled_;
  std::size_t compiled_for_ = 0;
};

}  // namespace engine::text::detail
