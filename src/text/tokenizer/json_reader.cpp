// tokenizer.json, the file of Hugging Face's `tokenizers`.
#include "text/tokenizer/pipeline.hpp"

namespace engine::text::detail {
namespace {

const Json::array_t& added_tokens_in(const Settings& file) {
  static const Json::array_t none;
  return file.find("added_tokens") != nullptr ? file.list("added_tokens") : none;
}

std::vector<Vocabulary::Entry> entries_in(const Settings& file, const Settings& model) {
  const Json& learned = model.at("vocab");
  if (!learned.is_object()) fail<FileError>("'vocab' must be an object of tokens and their ids");
  const std::size_t most = 2 * (learned.size() + added_tokens_in(file).size()) + (1 << 16);
  std::vector<Vocabulary::Entry> entries;
  const auto entry = [&](const Json& given) -> Vocabulary::Entry& {
    const auto id = static_cast<std::size_t>(as_count(given, "a token's id"));
    if (id >= most) fail<FileError>("the id {} lies far beyond the vocabulary", id);
    entries.resize(std::max(entries.size(), id + 1));
    return entries[id];
  };
  for (const auto& [token, id] : learned.get_ref<const Json::object_t&>())
    entry(id) = {token, Vocabulary::Kind::learned, true};
  for (const Json& description : added_tokens_in(file)) {
    const Settings token(description);
    Vocabulary::Entry& added = entry(token.at("id"));
    added = {token.text("content"),
             token.flag("special", false) ? Vocabulary::Kind::special : Vocabulary::Kind::added,
             added.text == token.text("content")};
  }
  return entries;
}

void read_added_tokens(const Settings& file, Pipeline& pipeline) {
  for (const Json& description : added_tokens_in(file)) {
    const Settings settings(description);
    const std::string spelling = settings.text("content");
    const bool is_special = settings.flag("special", false);
    const AddedToken token{settings.count("id"), markup_needed_for(spelling, is_special),
                           settings.flag("single_word", false), settings.flag("lstrip", false),
                           settings.flag("rstrip", false)};
    const bool is_normalized = settings.flag("normalized", !is_special);
    is_normalized ? pipeline.normalized_tokens.add(pipeline.normalized(spelling), token)
                  : pipeline.raw_tokens.add(spelling, token);
    if (!is_normalized || token.needs != Markup::none) pipeline.raw_and_control_tokens.add(spelling, token);
  }
}

TokenId unknown_token(const Settings& model, const Vocabulary& vocabulary) {
  const std::optional<TokenId> id = vocabulary.find(model.text("unk_token"));
  if (!id) fail<FileError>("the vocabulary lacks its unknown token, '{}'", model.text("unk_token"));
  return *id;
}

WordEncoder read_bpe(const Settings& model, const Vocabulary& vocabulary) {
  if (model.number("dropout", 0) != 0) fail<UnsupportedError>("BPE's 'dropout' is not supported");
  Bpe bpe(
      vocabulary,
      {model.text("unk_token", "").empty() ? std::nullopt : vocabulary.find(model.text("unk_token")),
       model.flag("fuse_unk", false), model.flag("byte_fallback", false), model.flag("ignore_merges", false),
       model.text("continuing_subword_prefix", ""), model.text("end_of_word_suffix", "")});
  for (std::int32_t rank = 0; const Json& merge : model.list("merges")) {
    const auto text = [](const Json& part) -> const std::string& {
      return part.get_ref<const std::string&>();
    };
    merge.is_array() ? bpe.add_merge(text(merge.at(0)), text(merge.at(1)), rank++)
                     : bpe.add_merge(text(merge), rank++);
  }
  return bpe;
}

void read_template(const Settings& step, TokenIds& before, TokenIds& after) {
  bool has_text = false;
  for (const Json& item : step.list("single")) {
    const Json* special = Settings(item).find("SpecialToken");
    if (special == nullptr && std::exchange(has_text, true))
      fail<UnsupportedError>("a template must have the text once");
    if (special == nullptr) continue;
    const Settings token(Settings(step.at("special_tokens")).at(Settings(*special).text("id")));
    for (const Json& id : token.list("ids"))
      (has_text ? after : before).push_back(as_count(id, "a token's id"));
  }
}

void read_post_processor(const Settings& file, Pipeline& pipeline) {
  for_each_step(file.find("post_processor"), "processors",
                [&](const Settings& step, const std::string& type) {
                  TokenIds before;
                  if (type == "TemplateProcessing") {
                    read_template(step, before, pipeline.after);
                  } else if (type == "BertProcessing" || type == "RobertaProcessing") {
                    before.push_back(as_count(step.at("cls").at(1), "a token's id"));
                    pipeline.after.push_back(as_count(step.at("sep").at(1), "a token's id"));
                  } else if (type != "ByteLevel") {
                    fail<UnsupportedError>("the post-processor '{}' is not supported", type);
                  }
                  pipeline.before.insert(pipeline.before.begin(), before.begin(), before.end());
                });
}

Decoding read_decoding(const Json* description) {
  if (description == nullptr) return {.inner_prefix = ""};
  Decoding decoding;
  for_each_step(description, "decoders", [&](const Settings& step, const std::string& type) {
    if (type == "ByteLevel") {
      decoding.is_byte_level = true;
    } else if (type == "ByteFallback") {
      decoding.has_byte_tokens = true;
    } else if (type == "WordPiece") {
      decoding.inner_prefix = step.text("prefix", "##");
      decoding.joins_punctuation = step.flag("cleanup", true);
    } else if (type == "Metaspace") {
      decoding.space_mark = step.text("replacement");
      decoding.drops_first_space =
          step.text("prepend_scheme", "") != "never" && step.flag("add_prefix_space", true);
    } else if (type == "Replace" && step.text("content") == " " && step.at("pattern").contains("String")) {
      decoding.space_mark = Settings(step.at("pattern")).text("String");
    } else if (type == "Strip" && step.text("content") == " " && step.count("start") <= 1 &&
               step.count("stop") == 0) {
      decoding.drops_first_space = step.count("start") == 1;
    } else if (type != "Fuse") {
      fail<UnsupportedError>("this '{}' decoder is not supported", type);
    }
  });
  return decoding;
}

}  // namespace

void Pipeline::read_steps(const Settings& description) {
  normalizers = read_normalizers(description.find("normalizer"));
  pre_tokenizers = read_pre_tokenizers(description.find("pre_tokenizer"));
  decoding = read_decoding(description.find("decoder"));
}

std::shared_ptr<Pipeline> read_tokenizer_json(std::string_view text) {
  const Json document = parse_json(text);
  const Settings file(document);
  if (file.find("model") == nullptr) fail<FileError>("this is not a tokenizer.json: it has no 'model'");
  const Settings model(file.at("model"));
  // Early files name no type.
  const std::string type = model.text("type", model.has_key("merges")                     ? "BPE"
                                              : model.has_key("max_input_chars_per_word") ? "WordPiece"
                                                                                          : "Unigram");
  if (type != "BPE" && type != "WordPiece")
    fail<UnsupportedError>("the tokenizer model '{}' is not supported; those are BPE and WordPiece", type);
  auto pipeline = std::make_shared<Pipeline>(entries_in(file, model));
  const Vocabulary& vocabulary = pipeline->vocabulary;
  pipeline->read_steps(file);
  pipeline->model = type == "BPE" ? read_bpe(model, vocabulary)
                                  : word_piece(vocabulary, unknown_token(model, vocabulary),
                                               model.text("continuing_subword_prefix", "##"),
                                               model.count("max_input_chars_per_word", 100));
  read_added_tokens(file, *pipeline);
  read_post_processor(file, *pipeline);
  return pipeline;
}

}  // namespace engine::text::detail
