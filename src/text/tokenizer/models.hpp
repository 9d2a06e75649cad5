// The last step of encoding: from a word to its tokens.
#pragma once

#include <functional>
#include <unordered_map>

#include "text/tokenizer/vocabulary.hpp"

namespace engine::text::detail {

/// Appends a word's ids. It refers to its vocabulary.
using WordEncoder = std::function<void(std::string_view word, TokenIds& ids)>;

struct BpeOptions {
  std::optional<TokenId> unknown{};
  bool fuses_unknowns = false;
  bool has_byte_fallback = false;
  bool takes_whole_words = false;  // if the vocabulary has them, whatever the merges would give
  std::string inner_prefix{};
  std::string last_suffix{};
};

/// Byte-pair encoding, in O(n log n) for a word of n characters.
class Bpe {
 public:
  Bpe(const Vocabulary& vocabulary, BpeOptions options);

  /// A lower rank goes first. Throws if the vocabulary lacks a part or their join.
  void add_merge(std::string_view left, std::string_view right, std::int32_t rank);
  /// As a line of a merges file has it: the two parts with a space between them.
  void add_merge(std::string_view line, std::int32_t rank);
  void operator()(std::string_view word, TokenIds& ids) const;

 private:
  struct Merge {
    std::int32_t rank;
    std::int32_t joined;
  };

  const Merge* find_merge(TokenId left, TokenId right) const;
  void append_characters(std::string_view word, TokenIds& ids) const;
  void merge(std::span<TokenId> symbols) const;

  const Vocabulary* vocabulary_;
  BpeOptions options_;
  std::array<std::optional<TokenId>, 256> byte_ids_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
};

/// Takes the longest known piece again and again. A word with a rest, or of more than `most_characters`, is
/// unknown.
WordEncoder word_piece(const Vocabulary& vocabulary, TokenId unknown, std::string inner_prefix,
                       std::int64_t most_characters);

}  // namespace engine::text::detail
