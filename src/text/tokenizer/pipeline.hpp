// A tokenizer as Hugging Face's is built. Added tokens are found first. The text between them is normalised,
// searched for the remaining added tokens, and cut into words for the model.
#pragma once

#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/models.hpp"
#include "text/tokenizer/steps.hpp"

namespace engine::text::detail {

/// How a token becomes bytes.
struct Decoding {
  bool is_byte_level = false;
  bool has_byte_tokens = false;  // such as <0x0A>
  std::string space_mark{};
  bool drops_first_space = false;
  /// If there is one, each token that lacks it starts a word.
  std::optional<std::string> inner_prefix{};
  bool joins_punctuation = false;
};

struct Pipeline {
  explicit Pipeline(std::vector<Vocabulary::Entry> entries) : vocabulary(std::move(entries)) {}

  /// The description's "normalizer", "pre_tokenizer" and "decoder".
  void read_steps(const Settings& description);
  std::string normalized(std::string_view text) const;

  Vocabulary vocabulary;
  AddedTokens raw_tokens;
  AddedTokens normalized_tokens;
  /// For texts in parts, where the source of each byte must be known: the control tokens too.
  AddedTokens raw_and_control_tokens;
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  WordEncoder model;
  TokenIds before;  // a whole text
  TokenIds after;
  Decoding decoding;
};

std::shared_ptr<Pipeline> read_tokenizer_json(std::string_view text);
std::shared_ptr<Pipeline> read_gguf_vocabulary(const GgufMetadata& metadata);

/// The "tokenizer." keys for a tokenizer.json, with `size` tokens. They hold the file itself, and its
/// vocabulary as llama.cpp reads one.
GgufMetadata gguf_vocabulary_for(const std::string& tokenizer_json, std::int64_t size);

}  // namespace engine::text::detail
