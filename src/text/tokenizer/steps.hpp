// The steps of a tokenizer before its model, from their descriptions in tokenizer.json.
#pragma once

#include "text/settings.hpp"

namespace engine::text::detail {

using Normalizer = std::function<std::string(std::string_view text)>;

struct Word {
  std::string text;
  bool starts_text = false;
};
/// Appends the words of a word.
using PreTokenizer = std::function<void(const Word& word, std::vector<Word>& words)>;

/// Sequences are flattened, and null gives no steps.
std::vector<Normalizer> read_normalizers(const Json* description);
std::vector<PreTokenizer> read_pre_tokenizers(const Json* description);

/// Calls `visit` with each step that is not a Sequence. One of those lists its steps under `key`.
void for_each_step(const Json* description, const std::string& key,
                   const std::function<void(const Settings& step, const std::string& type)>& visit);

/// Byte-level vocabularies spell each byte as one visible character.
char32_t character_for_byte(unsigned char byte);
std::optional<char> byte_for_character(char32_t character);

/// SentencePiece's stand-in for a space.
inline constexpr std::string_view space_mark = "\u2581";

}  // namespace engine::text::detail
