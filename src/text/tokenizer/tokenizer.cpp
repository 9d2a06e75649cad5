#include <charconv>
#include <engine/core/file_access.hpp>

#include "text/tokenizer/pipeline.hpp"
#include "text/unicode.hpp"

namespace engine::text {

using namespace text::detail;

namespace {

/// Steps that each lengthen a text could fill the memory together.
void limit_growth(std::size_t before, std::size_t after) {
  constexpr std::size_t most = 64;
  if (after > most * (before + 16))
    fail("the tokenizer's steps make a text more than {} times as long", most);
}

void encode_words(const Pipeline& pipeline, std::string_view text, bool starts_text, TokenIds& ids) {
  if (text.empty()) return;
  std::vector<Word> words{{std::string(text), starts_text}};
  for (const PreTokenizer& step : pipeline.pre_tokenizers) {
    std::size_t bytes = 0;
    for (const Word& word : std::exchange(words, {})) step(word, words);
    for (const Word& word : words) bytes += word.text.size();
    limit_growth(text.size(), bytes);
  }
  for (const Word& word : words) pipeline.model(word.text, ids);
}

/// For the text between two of the tokens that are found before normalising.
void encode_run(const Pipeline& pipeline, std::string_view raw, bool starts_text, Markup markup,
                TokenIds& ids) {
  const std::string normal = pipeline.normalized(raw);
  const std::string_view text = normal;
  std::size_t done = 0;
  for (const auto& [begin, end, id] :
       pipeline.normalized_tokens.find_all(text, [&](std::size_t, std::size_t) { return markup; })) {
    encode_words(pipeline, text.substr(done, begin - done), starts_text && done == 0, ids);
    ids.push_back(id);
    done = end;
  }
  encode_words(pipeline, text.substr(done), starts_text && done == 0, ids);
}

/// `starts` comes in as offsets of bytes, and leaves as numbers of tokens.
TokenIds encode_text(const Pipeline& pipeline, std::string_view text, std::vector<AddedTokens::Match> matches,
                     Markup later_markup, std::span<std::size_t> starts) {
  constexpr TokenId none = -1;
  matches.push_back({text.size(), text.size(), none});
  TokenIds ids;
  std::size_t done = 0;
  for (const auto& [begin, end, id] : matches) {
    const auto first = std::ssize(ids);
    encode_run(pipeline, text.substr(done, begin - done), done == 0, later_markup, ids);
    // Within a run, the tokens before an offset are those that it shares with the text up to there.
    for (; !starts.empty() && (starts[0] < end || id == none); starts = starts.subspan(1)) {
      TokenIds shorter;
      if (starts[0] < begin)
        encode_run(pipeline, text.substr(done, starts[0] - done), done == 0, later_markup, shorter);
      starts[0] = starts[0] < begin
                      ? std::mismatch(ids.begin() + first, ids.end(), shorter.begin(), shorter.end()).first -
                            ids.begin()
                      : ids.size();
    }
    if (id != none) ids.push_back(id);
    done = end;
  }
  return ids;
}

std::optional<char> byte_of_token(std::string_view token) {
  unsigned char byte = 0;
  const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.back() == '>' &&
                       std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5];
  return is_byte ? std::optional(static_cast<char>(byte)) : std::nullopt;
}

/// Returns false, and adds nothing, if the token has a character that stands for no byte.
bool append_spelled_bytes(std::string_view token, std::string& bytes) {
  const std::size_t before = bytes.size();
  while (!token.empty()) {
    const std::optional<char> byte = byte_for_character(take_character(token));
    if (!byte) {
      bytes.resize(before);
      return false;
    }
    bytes += *byte;
  }
  return true;
}

bool needs_space_before(const Decoding& decoding, std::string_view token) {
  constexpr std::string_view clitics[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
  return !decoding.joins_punctuation ||
         std::ranges::none_of(clitics, [&](std::string_view clitic) { return token.starts_with(clitic); });
}

void append_bytes(const Decoding& decoding, const Vocabulary::Entry& entry, bool is_first,
                  std::string& bytes) {
  std::string_view token = entry.text;
  if (decoding.is_byte_level && entry.kind == Vocabulary::Kind::learned && append_spelled_bytes(token, bytes))
    return;
  if (const std::optional<char> byte = decoding.has_byte_tokens ? byte_of_token(token) : std::nullopt)
    return bytes.push_back(*byte);
  if (const std::optional<std::string>& prefix = decoding.inner_prefix; prefix && !is_first) {
    if (!prefix->empty() && token.starts_with(*prefix)) {
      token.remove_prefix(prefix->size());
    } else if (needs_space_before(decoding, token)) {
      bytes += ' ';
    }
  }
  while (!token.empty()) {
    const bool is_mark = !decoding.space_mark.empty() && token.starts_with(decoding.space_mark);
    bytes += is_mark ? ' ' : token[0];
    token.remove_prefix(is_mark ? decoding.space_mark.size() : 1);
  }
}

std::shared_ptr<Pipeline> read_pipeline(const Path& given) {
  if (is_gguf(given)) {
    const GgufMetadata metadata = load_gguf_metadata(given);
    return about(utf8_of(given), [&] { return read_gguf_vocabulary(metadata); });
  }
  const Path path = is_directory(given) ? given / "tokenizer.json" : given;
  const std::string text = load_text(path);
  return about(utf8_of(path), [&] { return read_tokenizer_json(text); });
}

}  // namespace

std::string Pipeline::normalized(std::string_view text) const {
  std::string result(text);
  for (const Normalizer& step : normalizers) {
    result = step(result);
    limit_growth(text.size(), result.size());
  }
  return result;
}

Tokenizer::Tokenizer(const std::filesystem::path& path) : pipeline_(read_pipeline(path)) {}

Tokenizer Tokenizer::from_gguf(const GgufMetadata& metadata) {
  return Tokenizer(read_gguf_vocabulary(metadata));
}

TokenIds Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  require_utf8(text, "the text");
  const auto allowed = [&](std::size_t, std::size_t) { return options.markup; };
  TokenIds ids =
      encode_text(*pipeline_, text, pipeline_->raw_tokens.find_all(text, allowed), options.markup, {});
  if (!options.add_special_tokens) return ids;
  ids.insert(ids.begin(), pipeline_->before.begin(), pipeline_->before.end());
  ids.insert(ids.end(), pipeline_->after.begin(), pipeline_->after.end());
  return ids;
}

EncodedParts Tokenizer::encode_parts(std::span<const TextPart> parts) const {
  std::string text;
  std::vector<Markup> markups;  // by byte
  EncodedParts encoded;
  for (const TextPart& part : parts) {
    require_utf8(part.text, "the text");
    encoded.starts.push_back(text.size());
    markups.resize((text += part.text).size(), part.markup);
  }
  const auto allowed = [&](std::size_t begin, std::size_t end) {
    return std::ranges::min(std::span(markups).subspan(begin, end - begin));
  };
  encoded.ids = encode_text(*pipeline_, text, pipeline_->raw_and_control_tokens.find_all(text, allowed),
                            Markup::none, encoded.starts);
  return encoded;
}

std::string Tokenizer::decode(std::span<const TokenId> ids) const {
  Detokenizer stream(*this);
  std::string text;
  for (const TokenId id : ids) stream.push(id, text);
  stream.finish(text);
  return text;
}

std::int64_t Tokenizer::size() const { return std::ssize(pipeline_->vocabulary.entries()); }

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  return pipeline_->vocabulary.find(token);
}

const std::string& Tokenizer::token(TokenId id) const {
  if (id < 0 || id >= size()) fail<IndexError>("the id {} is not among the {} of the vocabulary", id, size());
  return pipeline_->vocabulary.entries()[id].text;
}

Detokenizer::Detokenizer(const Tokenizer& tokenizer, bool continues)
    : pipeline_(tokenizer.pipeline_), has_started_(continues) {
  bytes_.reserve(max_token_bytes + 4);
}

void Detokenizer::push(TokenId id, std::string& text) {
  const std::vector<Vocabulary::Entry>& entries = pipeline_->vocabulary.entries();
  if (id < 0 || id >= std::ssize(entries) || entries[id].kind == Vocabulary::Kind::special ||
      entries[id].text.empty())
    return;
  const bool is_first = !std::exchange(has_started_, true);
  append_bytes(pipeline_->decoding, entries[id], is_first, bytes_);
  if (is_first && pipeline_->decoding.drops_first_space && bytes_.starts_with(' ')) bytes_.erase(0, 1);
  move_characters(bytes_, text);
}

void Detokenizer::finish(std::string& text) {
  if (!bytes_.empty()) text += replacement_character;
  bytes_.clear();
}

}  // namespace engine::text
