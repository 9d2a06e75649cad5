// The vocabulary in a GGUF file. It names its steps, where a tokenizer.json describes them.
#include "text/tokenizer/pipeline.hpp"

namespace engine::text::detail {
namespace {

enum TokenType : std::int32_t {
  normal_token = 1,
  unknown_type,
  control_token,
  user_token,
  unused_token,
  byte_token
};

constexpr const char* whole_file_key = "tokenizer.huggingface.json";

/// The steps of a byte-level BPE, by "tokenizer.ggml.pre".
struct ByteLevelFamily {
  std::vector<std::string_view> names;
  std::string pattern{};  // in place of GPT-2's
  bool isolates_digits = false;
  bool normalizes = false;
  bool takes_whole_words = false;  // and starts a text with a token, unless the file says otherwise
};

std::vector<ByteLevelFamily> byte_level_families() {
  const auto pattern = [](std::string_view words, std::string_view digits, std::string_view after_signs) {
    return fmt::format(R"({}|\p{{N}}{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n{}]*|\s*[\r\n]+|\s+(?!\S)|\s+)", words,
                       digits, after_signs);
  };
  const std::string_view words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+)";
  const std::string cased_words =
      fmt::format("{0}{1}*{2}+|{0}{1}+{2}*", R"([^\r\n\p{L}\p{N}]?)", R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])",
                  R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])");
  return {{{"gpt-2"}},
          {.names = {"smollm", "starcoder", "refact"}, .isolates_digits = true},
          {.names = {"llama-bpe", "llama3", "llama-v3"},
           .pattern = pattern(words, "{1,3}", ""),
           .takes_whole_words = true},
          {.names = {"smaug-bpe"}, .pattern = pattern(words, "{1,3}", "")},
          {.names = {"qwen2", "deepseek-r1-qwen"}, .pattern = pattern(words, "", ""), .normalizes = true},
          {.names = {"tekken"}, .pattern = pattern(cased_words, "", "/"), .takes_whole_words = true}};
}

Json typed(const char* type) { return Json::object({{"type", type}}); }

Json sequence(const char* key, Json steps) { return {{"type", "Sequence"}, {key, std::move(steps)}}; }

Json replacement(std::string_view from, std::string_view to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

class GgufVocabulary {
 public:
  explicit GgufVocabulary(const GgufMetadata& metadata)
      : metadata_(metadata), values_(settings_in(metadata, "tokenizer.ggml.")), settings_(values_) {}

  std::shared_ptr<Pipeline> read() {
    const std::string model = settings_.text("model", "none");
    if (model != "gpt2" && model != "llama" && model != "bert")
      fail<UnsupportedError>("the tokenizer model '{}' is not supported; those are gpt2, llama and bert",
                             model);
    pipeline_ = std::make_shared<Pipeline>(entries(model == "bert"));
    model == "gpt2" ? read_byte_level() : model == "llama" ? read_sentence_piece() : read_word_piece();
    for (TokenId id = 0; const auto& [text, kind, is_learned] : pipeline_->vocabulary.entries()) {
      const AddedToken token{id++, markup_needed_for(text, kind == Vocabulary::Kind::special)};
      if (kind != Vocabulary::Kind::learned) pipeline_->raw_tokens.add(text, token);
    }
    pipeline_->raw_and_control_tokens = pipeline_->raw_tokens;
    return pipeline_;
  }

 private:
  template <class T>
  const T& array(const std::string& key) const {
    const auto found = metadata_.find("tokenizer.ggml." + key);
    const T* value = found != metadata_.end() ? std::get_if<T>(&found->second) : nullptr;
    if (value == nullptr) fail<FileError>("'tokenizer.ggml.{}' is missing, or has the wrong type", key);
    return *value;
  }

  template <class T>
  std::vector<T> per_token(const std::string& key) const {
    if (array<Tensor>(key).shape() != Shape{Dim(array<std::vector<std::string>>("tokens").size())})
      fail<FileError>("'tokenizer.ggml.{}' must have a number for each token", key);
    return array<Tensor>(key).to_vector<T>();
  }

  /// A WordPiece's words start with a mark here, and its inner pieces with nothing.
  std::vector<Vocabulary::Entry> entries(bool is_word_piece) const {
    const std::vector<std::int32_t> types = per_token<std::int32_t>("token_type");
    std::vector<Vocabulary::Entry> all;
    for (const std::string& text : array<std::vector<std::string>>("tokens")) {
      const std::int32_t type = types[all.size()];
      const auto kind = type == control_token || type == unknown_type ? Vocabulary::Kind::special
                        : type == user_token                          ? Vocabulary::Kind::added
                                                                      : Vocabulary::Kind::learned;
      Vocabulary::Entry& entry =
          all.emplace_back(Vocabulary::Entry{text, kind, type == normal_token || type == user_token});
      if (is_word_piece && type == normal_token && !(text.starts_with('[') && text.ends_with(']')))
        entry.text = text.starts_with(space_mark) ? text.substr(space_mark.size()) : "##" + text;
    }
    return all;
  }

  TokenId token(const std::string& name, std::optional<TokenId> otherwise = {}) const {
    const TokenId id = settings_.count(name + "_token_id", otherwise);
    if (id >= std::ssize(pipeline_->vocabulary.entries()))
      fail<FileError>("the {} token, {}, is not in the vocabulary", name, id);
    return id;
  }

  void read_ends(bool has_first) {
    if (settings_.flag("add_bos_token", has_first)) pipeline_->before = {token("bos")};
    if (settings_.flag("add_eos_token", false)) pipeline_->after = {token("eos")};
  }

  void read_byte_level() {
    const std::string name = settings_.text("pre", "default");
    const std::vector<ByteLevelFamily> families = byte_level_families();
    const auto family = std::ranges::find_if(
        families, [&](const auto& each) { return std::ranges::count(each.names, name) > 0; });
    if (family == families.end()) fail<UnsupportedError>("the pre-tokenizer '{}' is not supported", name);
    Json steps = Json::array();
    if (family->isolates_digits) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
    if (!family->pattern.empty())
      steps.push_back({{"type", "Split"}, {"pattern", {{"Regex", family->pattern}}}});
    steps.push_back({{"type", "ByteLevel"},
                     {"add_prefix_space", settings_.flag("add_space_prefix", false)},
                     {"use_regex", family->pattern.empty()}});
    pipeline_->read_steps(Settings(Json{{"normalizer", family->normalizes ? typed("NFC") : Json()},
                                        {"pre_tokenizer", sequence("pretokenizers", steps)},
                                        {"decoder", typed("ByteLevel")}}));
    Bpe bpe(pipeline_->vocabulary, {.takes_whole_words = family->takes_whole_words});
    for (std::int32_t rank = 0; const std::string& merge : array<std::vector<std::string>>("merges"))
      bpe.add_merge(merge, rank++);
    pipeline_->model = std::move(bpe);
    read_ends(family->takes_whole_words);
  }

  /// SentencePiece has no list of merges: any two tokens join if that gives a token, the best score first.
  void read_sentence_piece() {
    const bool has_prefix = settings_.flag("add_space_prefix", true);
    Json steps = Json::array({replacement(" ", space_mark)});
    if (has_prefix) steps.push_back({{"type", "Prepend"}, {"prepend", space_mark}});
    pipeline_->read_steps(Settings(Json{{"normalizer", sequence("normalizers", steps)}}));
    pipeline_->decoding = {
        .has_byte_tokens = true, .space_mark = std::string(space_mark), .drops_first_space = has_prefix};

    const Vocabulary& vocabulary = pipeline_->vocabulary;
    const std::vector<float> scores = per_token<float>("scores");
    if (std::ranges::any_of(scores, [](float score) { return std::isnan(score); }))
      fail<FileError>("a token's score is NaN");
    std::vector<float> falling = scores;
    std::ranges::sort(falling, std::greater());
    Bpe bpe(vocabulary, {.unknown = token("unknown", 0), .fuses_unknowns = true, .has_byte_fallback = true});
    for (std::size_t id = 0; id < scores.size(); ++id) {
      const std::string_view text = vocabulary.entries()[id].text;
      const auto rank = std::ranges::lower_bound(falling, scores[id], std::greater()) - falling.begin();
      for (std::size_t cut = 1; cut < text.size(); ++cut) {
        if (vocabulary.find_learned(text.substr(0, cut)) && vocabulary.find_learned(text.substr(cut)))
          bpe.add_merge(text.substr(0, cut), text.substr(cut), static_cast<std::int32_t>(rank));
      }
    }
    pipeline_->model = std::move(bpe);
    read_ends(true);
  }

  void read_word_piece() {
    const bool lowers = settings_.flag("normalizer.lowercase", true);
    const Json normalizer{{"type", "BertNormalizer"},
                          {"lowercase", lowers},
                          {"strip_accents", settings_.flag("normalizer.strip_accents", lowers)}};
    pipeline_->read_steps(Settings(Json{{"normalizer", normalizer},
                                        {"pre_tokenizer", typed("BertPreTokenizer")},
                                        {"decoder", typed("WordPiece")}}));
    pipeline_->model = word_piece(pipeline_->vocabulary, token("unknown"), "##", 100);
    pipeline_->before = {token(settings_.has_key("cls_token_id") ? "cls" : "bos")};
    pipeline_->after = {token("seperator")};  // as the format spells it
  }

  const GgufMetadata& metadata_;
  Json values_;
  Settings settings_;
  std::shared_ptr<Pipeline> pipeline_;
};

/// "unknown", which llama.cpp refuses, if it is none of the families.
std::string family_name(const Settings& file, const Settings& model) {
  ByteLevelFamily found{{"unknown"}};
  for_each_step(file.find("pre_tokenizer"), "pretokenizers",
                [&](const Settings& step, const std::string& type) {
                  if (type == "Split") found.pattern += Settings(step.at("pattern")).text("Regex", "?");
                  if (type == "Digits") found.isolates_digits = true;
                });
  for (const ByteLevelFamily& family : byte_level_families()) {
    if (family.pattern == found.pattern && family.isolates_digits == found.isolates_digits &&
        family.takes_whole_words == model.flag("ignore_merges", false))
      return std::string(family.names[0]);
  }
  return std::string(found.names[0]);
}

}  // namespace

std::shared_ptr<Pipeline> read_gguf_vocabulary(const GgufMetadata& metadata) {
  const auto found = metadata.find(whole_file_key);
  const std::string* whole = found != metadata.end() ? std::get_if<std::string>(&found->second) : nullptr;
  return about("the tokenizer", [&] {
    return whole != nullptr ? read_tokenizer_json(*whole) : GgufVocabulary(metadata).read();
  });
}

GgufMetadata gguf_vocabulary_for(const std::string& tokenizer_json, std::int64_t size) {
  const std::shared_ptr<const Pipeline> pipeline = read_tokenizer_json(tokenizer_json);
  const Json document = parse_json(tokenizer_json);
  const Settings file(document);
  const Settings model(file.at("model"));
  const bool is_byte_level = pipeline->decoding.is_byte_level;
  std::vector<std::string> tokens;
  std::vector<std::int32_t> types;
  std::vector<Vocabulary::Entry> entries = pipeline->vocabulary.entries();
  entries.resize(size);
  for (const auto& [text, kind, is_learned] : entries) {
    types.push_back(text.empty()                                                    ? unused_token
                    : kind == Vocabulary::Kind::special                             ? control_token
                    : kind == Vocabulary::Kind::added                               ? user_token
                    : !is_byte_level && text.size() == 6 && text.starts_with("<0x") ? byte_token
                                                                                    : normal_token);
    tokens.push_back(text.empty() ? fmt::format("[PAD{}]", tokens.size()) : text);
  }
  std::vector<std::string> merges;
  std::vector<float> scores(size, -1e9F);
  for (const Json& merge : model.list("merges")) {
    std::string line = merge.is_array() ? merge[0].get<std::string>() + ' ' + merge[1].get<std::string>()
                                        : merge.get<std::string>();
    merges.push_back(line);
    const TokenId joined = pipeline->vocabulary.find(line.erase(line.find(' ', 1), 1)).value_or(size);
    if (joined < size) scores[joined] = std::max(scores[joined], -static_cast<float>(merges.size()));
  }
  GgufMetadata metadata{{whole_file_key, tokenizer_json}};
  const auto set = [&](const std::string& key, GgufValue value) {
    metadata["tokenizer.ggml." + key] = std::move(value);
  };
  set("model", is_byte_level ? "gpt2" : "llama");
  set("pre", is_byte_level ? family_name(file, model) : "default");
  set("tokens", tokens);
  set("token_type", Tensor::from(types, {size}));
  is_byte_level ? set("merges", merges) : set("scores", Tensor::from(scores, {size}));
  set("add_bos_token", Tensor::scalar(!pipeline->before.empty()));
  set("add_eos_token", Tensor::scalar(!pipeline->after.empty()));
  return metadata;
}

}  // namespace engine::text::detail
