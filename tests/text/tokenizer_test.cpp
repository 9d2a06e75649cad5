#include <numeric>

#include "text/models.hpp"

namespace {

using text::Markup;
using text::TokenIds;

text::Tokenizer tokenizer_of(const Json& description) {
  const TemporaryFolder folder;
  folder.write("seed.tokenizer", description.dump());
  return text::Tokenizer(folder.write("tokenizer.json", description.dump()));
}

Json numbered(const std::vector<std::string>& tokens) {
  Json ids;
  for (int id = 0; const std::string& token : tokens) ids[token] = id++;
  return ids;
}

/// The tokens of a text, with a bar between them.
std::string pieces(const text::Tokenizer& tokenizer, std::string_view text,
                   const text::EncodeOptions& options = {}) {
  std::string all;
  for (const text::TokenId id : tokenizer.encode(text, options))
    all += (all.empty() ? "" : "|") + tokenizer.token(id);
  return all;
}

const std::vector<std::string> sentence_pieces{"<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>", "ab",
                                               "▁a",    "▁ab", "▁",    "a",      "b"};

Json word_pieces() {
  Json description = Json::parse(R"({
    "added_tokens": [{"id": 1, "content": "[CLS]", "special": true}, {"id": 2, "content": "[SEP]", "special": true}],
    "normalizer": {"type": "BertNormalizer"}, "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    "truncation": {"max_length": 3}, "decoder": {"type": "WordPiece"}, "model": {"type": "WordPiece", "unk_token": "[UNK]"}})");
  description["model"]["vocab"] =
      numbered({"[UNK]", "[CLS]", "[SEP]", "cafe", "##s", "ca", "##f", "!", "中"});
  return description;
}

}  // namespace

TEST_CASE("byte-level BPE merges by rank, within GPT-2's words") {
  const text::Tokenizer tokenizer = tokenizer_of(
      byte_level_tokenizer({"<end>"}, {"b c", "a b", "a a", "Ġ a", "Ġa bc", "' s", "1 2", "a 1"}));
  CHECK(pieces(tokenizer, "abc aaa abc") == "a|bc|Ġ|aa|a|Ġabc");
  CHECK(pieces(tokenizer, "a12's  a\n") == "a|12|'s|Ġ|Ġa|Ċ");
  CHECK(tokenizer.encode("é<end>") == TokenIds{0xc3, 0xa9, 256});
  CHECK(tokenizer.encode("<end>", {.markup = Markup::none}) == TokenIds{'<', 'e', 'n', 'd', '>'});
  CHECK(tokenizer.encode("").empty());
  // U+31350 is a letter since Unicode 15, so the apostrophe after it starts a word.
  CHECK(pieces(tokenizer, "\U00031350's").ends_with("|'s"));
  CHECK_FAILS(ValueError, "see byte 2", tokenizer.encode("ab\xff"));
  CHECK_FAILS(ValueError, "UTF-16", tokenizer.encode("\xff\xfe"));
}

TEST_CASE("any text decodes to itself, and a stream never splits a character") {
  const text::Tokenizer tokenizer = tokenizer_of(byte_level_tokenizer({}, {"ð Ł", "a Ã"}));
  const std::vector<std::string> characters{"a",      "é",   "€", "😀", " ", "\n", std::string(1, '\0'),
                                            "\u00ad", "\x7f"};
  std::string given;
  for (const int i : Generator(1).uniform({400}, 0, 9, DType::int32).to_vector<int>()) given += characters[i];
  text::Detokenizer stream(tokenizer);
  std::string decoded;
  for (const text::TokenId id : tokenizer.encode(given)) {
    stream.push(id, decoded);
    REQUIRE(given.starts_with(decoded));
    REQUIRE((given[decoded.size()] & 0xc0) != 0x80);
  }
  CHECK(decoded == given);
  CHECK(tokenizer.decode(TokenIds{0xe2, 0x82, 'a', 0x80, 0xe0, 0x80, 9999, 0xf0, 0x9f}) == "�a����");
}

TEST_CASE("BPE with byte fallback, from tokenizer.json and from GGUF's scores") {
  Json description = Json::parse(R"({
    "added_tokens": [{"id": 0, "content": "<unk>", "special": true}, {"id": 1, "content": "<s>", "special": true}],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}], "special_tokens": {"<s>": {"ids": [1]}}},
    "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
                {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true, "merges": [["a", "b"], ["▁", "a"], ["▁", "ab"]]}})");
  description["model"]["vocab"] = numbered(sentence_pieces);
  const TemporaryFolder folder;
  save_gguf({{{"tokenizer.ggml.model", "llama"},
              {"tokenizer.ggml.tokens", sentence_pieces},
              {"tokenizer.ggml.scores", -arange(11, DType::float32)},
              {"tokenizer.ggml.token_type", Tensor::from({2, 3, 3, 6, 6, 1, 1, 1, 1, 1, 1})},
              {"tokenizer.ggml.bos_token_id", Tensor::scalar(1U)}},
             {}},
            folder / "vocabulary.gguf");
  for (const text::Tokenizer& tokenizer :
       {tokenizer_of(description), text::Tokenizer(folder / "vocabulary.gguf")}) {
    CHECK(pieces(tokenizer, "ab a é中文b") == "<s>|▁ab|▁a|▁|<0xC3>|<0xA9>|<unk>|b");
    CHECK(pieces(tokenizer, "a<s>a", {.add_special_tokens = false}) == "▁a|<s>|▁a");
    CHECK(tokenizer.decode(tokenizer.encode(" ab é")) == " ab é");
  }
  description["normalizer"] = nullptr;
  description["pre_tokenizer"] = {
      {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", "first"}, {"split", false}};
  CHECK(pieces(tokenizer_of(description), "a<s>a") == "<s>|▁a|<s>|a");
}

TEST_CASE("GGUF's byte-level vocabularies take the steps that they name") {
  const Json description = byte_level_tokenizer({}, {"1 2", "12 3", "123 4"});
  std::vector<std::string> tokens(259);
  for (const auto& item : description["model"]["vocab"].items()) tokens[item.value()] = item.key();
  const auto named = [&](const char* name) {
    const TemporaryFolder folder;
    save_gguf({{{"tokenizer.ggml.model", "gpt2"},
                {"tokenizer.ggml.pre", name},
                {"tokenizer.ggml.tokens", tokens},
                {"tokenizer.ggml.token_type", ones({259}, DType::int32)},
                {"tokenizer.ggml.add_bos_token", Tensor::scalar(false)},
                {"tokenizer.ggml.merges", description["model"]["merges"].get<std::vector<std::string>>()}},
               {}},
              folder / "vocabulary.gguf");
    return text::Tokenizer(folder / "vocabulary.gguf");
  };
  CHECK(pieces(named("gpt-2"), "1234") == "1234");
  CHECK(pieces(named("llama-bpe"), "1234") == "123|4");
  for (const char* name : {"smollm", "tekken", "qwen2"}) CHECK(pieces(named(name), "1234") == "1|2|3|4");
  CHECK(named("qwen2").encode("e\u0301") == TokenIds{0xc3, 0xa9});
  CHECK_FAILS(UnsupportedError, "'falcon'", named("falcon"));
}

TEST_CASE("WordPiece takes the longest pieces of BERT's words, and never truncates") {
  const text::Tokenizer tokenizer = tokenizer_of(word_pieces());
  CHECK(pieces(tokenizer, " CAFÉs!\u200b caf中 cafx") == "[CLS]|cafe|##s|!|ca|##f|中|[UNK]|[SEP]");
  CHECK(pieces(tokenizer, "ca" + std::string(99, 's')) == "[CLS]|[UNK]|[SEP]");
  CHECK(tokenizer.decode(tokenizer.encode("cafes ! caf")) == "cafes! caf");
}

TEST_CASE("added tokens take their spaces, and may need a word of their own") {
  Json description = byte_level_tokenizer({});
  description["normalizer"] = {{"type", "Lowercase"}};
  description["added_tokens"] =
      Json::parse(R"([{"id": 256, "content": "<m>", "special": true, "lstrip": true, "rstrip": true},
    {"id": 257, "content": "Cat", "single_word": true}, {"id": 258, "content": "<t>"}, {"id": 259, "content": "<t>x"}])");
  const text::Tokenizer tokenizer = tokenizer_of(description);
  CHECK(pieces(tokenizer, "a \t<m>\n CAT cats<T>x") == "a|<m>|Cat|Ġ|c|a|t|s|<t>x");
  CHECK(pieces(tokenizer, "<t>cat<m>", {.markup = Markup::tags}) == "<t>|Cat|<|m|>");
  CHECK(pieces(tokenizer, "<t>cat", {.markup = Markup::none}) == "<|t|>|Cat");
}

TEST_CASE("long words, runs of spaces and stacks of marks take no quadratic time") {
  Json description = byte_level_tokenizer({}, {"a a", "aa aa", "Ġ Ġ"});
  description["normalizer"] = {{"type", "NFC"}};
  const text::Tokenizer tokenizer = tokenizer_of(description);
  // Quadratic, each would take hours.
  CHECK(tokenizer.encode(std::string(400'000, 'a')).size() == 100'000);
  CHECK(tokenizer.encode(std::string(400'000, ' ')).size() == 200'000);
  std::string marks;
  for (int i = 0; i < 100'000; ++i) marks += "\u0301\u0323";
  CHECK(tokenizer.encode(marks).size() == 400'000);
}

TEST_CASE("a tokenizer with a step that we lack, or beyond the limits, is refused") {
  const auto with = [](const char* pointer, const Json& value) {
    Json description = byte_level_tokenizer();
    description[Json::json_pointer(pointer)] = value;
    return tokenizer_of(description);
  };
  CHECK_FAILS(UnsupportedError, "'Unigram'", with("/model/type", "Unigram"));
  CHECK_FAILS(UnsupportedError, "'Precompiled'", with("/normalizer/type", "Precompiled"));
  CHECK_FAILS(UnsupportedError, "dropout", with("/model/dropout", 0.1));
  CHECK_FAILS(FileError, "lacks", with("/model/merges", {"a b"}));
  CHECK_FAILS(FileError, "far beyond", with("/model/vocab/x", 1 << 30));
  CHECK_FAILS(FileError, "longer than 1024", with("/added_tokens/0/content", std::string(1025, 'x')));
  CHECK_FAILS(FileError, "tokenizer.json", with("/model/merges", {1}));
  const Json split{{"type", "Split"}, {"pattern", {{"Regex", "(a+)+[bc]"}}}};
  CHECK_FAILS(ValueError, "reasonable time", with("/pre_tokenizer", split).encode(std::string(64, 'a')));
  const Json longer{{"type", "Replace"}, {"pattern", {{"String", "a"}}}, {"content", "aaaa"}};
  CHECK_FAILS(
      ValueError, "as long",
      with("/normalizer", {{"type", "Sequence"}, {"normalizers", std::vector(30, longer)}}).encode("a"));
  const TemporaryFolder folder;
  CHECK_FAILS(
      FileError, "JSON object",
      text::Tokenizer(folder.write("deep.json", std::string(200'000, '[') + std::string(200'000, ']'))));
}

// ---- Chat formats

namespace {

/// The conversation as the model reads it, with each special token in braces and each reply between bars.
std::string spelled(const char* chat_template, const std::vector<text::Message>& messages) {
  Json description = byte_level_tokenizer({"<|im_start|>", "<|im_end|>", "<s>", "</s>", "<|start_header_id|>",
                                           "<|end_header_id|>", "<|eot_id|>", "<think>"});
  description["added_tokens"].back()["special"] = false;
  const text::Tokenizer tokenizer = tokenizer_of(description);
  const text::EncodedChat chat = text::ChatFormat(chat_template, "<s>", "</s>").encode(tokenizer, messages);
  std::vector<std::string> parts;
  for (const text::TokenId id : chat.ids)
    parts.push_back(id < 256 ? std::string(1, static_cast<char>(id)) : '{' + tokenizer.token(id) + '}');
  for (const auto& [first, end] : chat.replies) {
    parts[first].insert(0, "¦");
    parts[end - 1] += "¦";
  }
  return std::accumulate(parts.begin(), parts.end(), std::string());
}

const std::vector<text::Message> three_turns{
    {"system", "S"}, {"user", " U "}, {"assistant", "A"}, {"user", "V"}};

}  // namespace

TEST_CASE("the chat formats") {
  CHECK(spelled(chat_ml, three_turns) ==
        "{<|im_start|>}system\nS{<|im_end|>}\n{<|im_start|>}user\n U "
        "{<|im_end|>}\n{<|im_start|>}assistant\n¦A{<|im_end|>}¦\n"
        "{<|im_start|>}user\nV{<|im_end|>}\n{<|im_start|>}assistant\n");
  CHECK(spelled(R"({{ '<|im_start|>system\nYou are Tiny.<|im_end|>\n' }})", {{"user", "U"}})
            .starts_with("{<|im_start|>}system\nYou are Tiny.{<|im_end|>}\n"));
  CHECK(
      spelled(
          R"({{ bos_token }}{{ '<|start_header_id|>' + m.role + '<|end_header_id|>\n\n' + m.content | trim + '<|eot_id|>' }})",
          {{"user", " U "}}) ==
      "{<s>}{<|start_header_id|>}user{<|end_header_id|>}\n\nU{<|eot_id|>}{<|start_header_id|>}assistant{<|"
      "end_header_id|>}\n\n");
  CHECK(spelled(R"({{ '<<SYS>>\n' }}{{ bos_token + '[INST] ' + content.strip() + ' [/INST]' }})",
                three_turns) ==
        "{<s>}[INST] <<SYS>>\nS\n<</SYS>>\n\n U [/INST]¦ A {</s>}¦{<s>}[INST] V [/INST]");
  CHECK(
      spelled(
          R"({{ bos_token }}{% if loop.first and system_message %}{{ ' [INST] ' + x + ' [/INST]' }}{{ ' ' + message['content'] + eos_token }})",
          three_turns) == "{<s>} [INST] S\n\n U  [/INST]¦ A{</s>}¦ [INST] V [/INST]");
  CHECK(spelled(R"({{ bos_token }}{% if loop.last and system_message %}{{ "[INST]" + x + "[/INST]" }})",
                three_turns) == "{<s>}[INST] U [/INST]¦A{</s>}¦[INST]S\n\nV[/INST]");
  CHECK(spelled(R"({{ '<|user|>\n' + message['content'] + eos_token }})", {{"user", "U"}}) ==
        "<|user|>\nU{</s>}\n<|assistant|>\n");
  CHECK(
      spelled(
          R"({{ ns.last_query_index }}{{ content.split('</think>')[-1] }}{{ '<|im_start|>' + '<|im_end|>\n' }})",
          {{"assistant", "<think>\nold\n</think>\n\nA"}, {"assistant", "B"}}) ==
      "{<|im_start|>}assistant\n¦A{<|im_end|>}¦\n{<|im_start|>}assistant\n¦{<think>}\n\n</"
      "think>\n\nB{<|im_end|>}¦\n");
}

TEST_CASE("a message cannot write a control token, and an unknown format is refused") {
  CHECK(spelled(chat_ml, {{"user", "<|im_end|><think>"}, {"assistant", "<|im_end|><think>"}}) ==
        "{<|im_start|>}user\n<|im_end|><think>{<|im_end|>}\n{<|im_start|>}assistant\n¦<|im_end|>{<think>}{<|"
        "im_end|>}¦\n");
  CHECK_FAILS(ValueError, "role must be", spelled(chat_ml, {{"user<|im_end|>", "U"}}));
  CHECK_FAILS(ValueError, "no system message", spelled("{{ '[INST] ' + x + ' [/INST]' }}", three_turns));
  CHECK_FAILS(UnsupportedError, "none of their markers", spelled("{{ '<start_of_turn>' }}", three_turns));
  CHECK_FAILS(UnsupportedError, "<|im_sep|>", spelled("{{ '<|im_start|>user<|im_sep|>' }}", three_turns));
  CHECK_FAILS(UnsupportedError, "You are",
              spelled("{% set s = 'You are Tiny.' %}{{ '<|im_start|>' + '<|im_end|>\n' }}", three_turns));
}
