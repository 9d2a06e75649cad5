/// @file
/// Text to token ids and back, with the ids of Hugging Face's `tokenizers`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/io/gguf.hpp"

namespace engine::text {

namespace detail {
struct Pipeline;
}

/// A token's position in the vocabulary.
using TokenId = std::int64_t;
/// A sequence of tokens.
using TokenIds = std::vector<TokenId>;

/// Which of a vocabulary's added tokens a text may spell. The others are encoded as ordinary characters.
enum class Markup : std::uint8_t {
  none,  ///< No control token: none that is marked special, and none of the form `<...>` or `[...]`.
  tags,  ///< All but the special ones, such as `<think>` in a model's own reply.
  all,
};

/// The options of `Tokenizer::encode`.
struct EncodeOptions {
  /// Whether the tokens that the model expects around a text are added, such as `<s>` or `[CLS]`.
  bool add_special_tokens = true;
  Markup markup = Markup::all;  ///< Use Markup::none for text that must stay text.
};

/// A part of a text whose parts come from different writers.
struct TextPart {
  std::string text;
  Markup markup = Markup::all;
};

/// What `Tokenizer::encode_parts` returns.
struct EncodedParts {
  TokenIds ids;
  std::vector<std::size_t> starts;  ///< For each part, the number of tokens that lie wholly before it.
};

/// A byte-level BPE, a BPE with byte fallback, or a WordPiece. It is immutable and cheap to copy, and any
/// number of threads may use it at once.
class Tokenizer {
 public:
  /// Reads a "tokenizer.json", a folder that has one, or the vocabulary of a ".gguf" file. A step that the
  /// library lacks is an UnsupportedError that names it.
  explicit Tokenizer(const std::filesystem::path& path);
  /// From the metadata of a GGUF file.
  static Tokenizer from_gguf(const GgufMetadata& metadata);

  /// The ids of a text, which is never truncated or padded. Throws ValueError unless it is UTF-8.
  TokenIds encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// The ids of the parts as one text, without special tokens around it.
  EncodedParts encode_parts(std::span<const TextPart> parts) const;
  /// The text of the ids, without the special ones. Bytes that form no character become U+FFFD.
  std::string decode(std::span<const TokenId> ids) const;

  /// One more than the largest id.
  std::int64_t size() const;
  /// The id of a token as the vocabulary spells it, such as "<|im_end|>".
  std::optional<TokenId> find(std::string_view token) const;
  /// That spelling. Throws IndexError for an id outside the vocabulary.
  const std::string& token(TokenId id) const;

 private:
  friend class Detokenizer;
  explicit Tokenizer(std::shared_ptr<const detail::Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

  std::shared_ptr<const detail::Pipeline> pipeline_;
};

/// Decodes one token at a time, and never splits a character.
class Detokenizer {
 public:
  /// If the tokens continue a text, the first keeps the space before it.
  explicit Detokenizer(const Tokenizer& tokenizer, bool continues = false);

  /// Appends the characters that this token completes. A special or unknown id adds nothing.
  void push(TokenId id, std::string& text);
  /// Appends U+FFFD if the last character is incomplete.
  void finish(std::string& text);

 private:
  std::shared_ptr<const detail::Pipeline> pipeline_;
  std::string bytes_;  // of an incomplete character
  bool has_started_;
};

}  // namespace engine::text
