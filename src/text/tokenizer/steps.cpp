#include "text/tokenizer/steps.hpp"

#include "text/regex.hpp"
#include "text/unicode.hpp"
#include "text/unicode_versions.hpp"

namespace engine::text::detail {
namespace {

constexpr std::size_t max_steps = 64;

Regex pattern_of(const Settings& step) {
  const Settings pattern(step.at("pattern"));
  return pattern.has_key("String") ? Regex::literal(pattern.text("String")) : Regex(pattern.text("Regex"));
}

/// One character of a class, unless it is in these ranges.
std::string except(std::string_view characters, std::initializer_list<std::string_view> ranges) {
  std::string excluded;
  for (const std::string_view each : ranges) excluded += class_items(each);
  return fmt::format("{}(?<![{}])", characters, excluded);
}

// ---- Normalizers

Normalizer replacing(const Regex& pattern, std::string by) {
  return [pattern, by = std::move(by)](std::string_view text) { return pattern.replace(text, by); };
}

Normalizer to_form(bool composes, bool is_compatible) {
  const Regex unknown('[' + class_items(later_marks) + class_items(later_decompositions) + ']');
  return [=](std::string_view text) {
    std::string result;
    std::size_t done = 0;
    unknown.for_each_match(text, [&](std::size_t begin, std::size_t end) {
      result.append(normal_form(text.substr(done, begin - done), composes, is_compatible))
          .append(text.substr(begin, end - begin));
      done = end;
    });
    return result + normal_form(text.substr(done), composes, is_compatible);
  };
}

std::string with_spaced_ideographs(std::string_view text) {
  constexpr std::pair<char32_t, char32_t> blocks[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  std::string spaced;
  while (!text.empty()) {
    const char32_t character = take_character(text);
    const bool is_ideograph = std::ranges::any_of(
        blocks, [&](const auto& block) { return character >= block.first && character <= block.second; });
    if (is_ideograph) spaced += ' ';
    append_character(spaced, character);
    if (is_ideograph) spaced += ' ';
  }
  return spaced;
}

void add_bert_normalizers(const Settings& step, std::vector<Normalizer>& steps) {
  if (step.flag("clean_text", true)) {
    steps.push_back(
        replacing(Regex(except(R"([\p{Cc}\p{Cf}\p{Co}\x{FFFD}])", {"9-A D", later_formats})), ""));
    steps.push_back(replacing(Regex(R"(\s)"), " "));
  }
  if (step.flag("handle_chinese_chars", true)) steps.emplace_back(with_spaced_ideographs);
  const bool lowers = step.flag("lowercase", true);
  if (step.flag("strip_accents", lowers))
    steps.insert(
        steps.end(),
        {to_form(false, false),
         replacing(Regex(except(R"([\p{Mn}\x{1734}])", {later_marks, later_nonspacing_marks})), "")});
  if (lowers) steps.emplace_back(lower_case);
}

Normalizer normalizer_for(const Settings& step, const std::string& type) {
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD")
    return to_form(type.back() == 'C', type[2] == 'K');
  if (type == "Lowercase") return lower_case;
  if (type == "StripAccents")
    return replacing(Regex(except(R"([\p{M}\x{1CF2}\x{1CF3}])", {later_marks})), "");
  if (type == "Replace") return replacing(pattern_of(step), step.text("content"));
  if (type == "Prepend")
    return [prefix = step.text("prepend")](std::string_view text) {
      return text.empty() ? "" : prefix + std::string(text);
    };
  if (type != "Strip") fail<UnsupportedError>("the normalizer '{}' is not supported", type);
  return
      [left = step.flag("strip_left", true), right = step.flag("strip_right", true)](std::string_view text) {
        if (left) text = without_leading_space(text);
        return std::string(right ? without_trailing_space(text) : text);
      };
}

// ---- Pre-tokenizers

/// What becomes of the matches at which a word is split.
enum class Delimiters : std::uint8_t { removed, isolated, with_previous, with_next, contiguous };

Delimiters delimiters_of(const Settings& step) {
  constexpr std::string_view names[] = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                        "Contiguous"};
  const std::string name = step.text("behavior", "Isolated");
  const auto found = std::ranges::find(names, name);
  if (found == std::end(names)) fail<UnsupportedError>("the behavior '{}' is not supported", name);
  return static_cast<Delimiters>(found - names);
}

PreTokenizer splitting(const Regex& pattern, Delimiters delimiters, bool inverts = false) {
  return [=](const Word& word, std::vector<Word>& words) {
    std::size_t done = 0;
    bool was_delimiter = false;
    const auto take = [&](std::size_t end, bool is_delimiter) {
      if (end == done) return;
      const bool joins = (delimiters == Delimiters::with_previous && is_delimiter && !was_delimiter) ||
                         (delimiters == Delimiters::with_next && !is_delimiter && was_delimiter) ||
                         (delimiters == Delimiters::contiguous && is_delimiter == was_delimiter);
      if (joins && done > 0) {
        words.back().text.append(word.text, done, end - done);
      } else if (!is_delimiter || delimiters != Delimiters::removed) {
        words.push_back({word.text.substr(done, end - done), word.starts_text && done == 0});
      }
      done = end;
      was_delimiter = is_delimiter;
    };
    pattern.for_each_match(word.text, [&](std::size_t begin, std::size_t end) {
      take(begin, inverts);
      take(end, !inverts);
    });
    take(word.text.size(), inverts);
  };
}

/// Puts `prefix` before each word that lacks it, or only before the text's first.
PreTokenizer prefixing(std::string prefix, bool only_first) {
  return [prefix = std::move(prefix), only_first](const Word& word, std::vector<Word>& words) {
    const bool adds = !word.text.starts_with(prefix) && (word.starts_text || !only_first);
    words.push_back({adds ? prefix + word.text : word.text, word.starts_text});
  };
}

void spell_bytes(const Word& word, std::vector<Word>& words) {
  std::string& spelled = words.emplace_back(Word{{}, word.starts_text}).text;
  for (const char byte : word.text) append_character(spelled, character_for_byte(byte));
}

void add_pre_tokenizers(const Settings& step, const std::string& type, std::vector<PreTokenizer>& steps) {
  const auto split = [&](std::string_view pattern, Delimiters delimiters, bool inverts = false) {
    steps.push_back(splitting(Regex(pattern), delimiters, inverts));
  };
  const std::string punctuation = except(R"([!-/:-@\[-`{-~\p{P}\x{166D}\x{111C9}])", {later_punctuation});
  if (type == "ByteLevel") {
    if (step.flag("add_prefix_space", true)) steps.push_back(prefixing(" ", false));
    if (step.flag("use_regex", true))
      split(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
            Delimiters::isolated);
    steps.emplace_back(spell_bytes);
  } else if (type == "Metaspace") {
    const std::string mark = step.text("replacement");
    steps.emplace_back([mark, space = Regex(" ")](const Word& word, std::vector<Word>& words) {
      words.push_back({space.replace(word.text, mark), word.starts_text});
    });
    const std::string scheme =
        step.text("prepend_scheme", step.flag("add_prefix_space", true) ? "always" : "never");
    if (scheme != "never") steps.push_back(prefixing(mark, scheme == "first"));
    if (step.flag("split", true)) steps.push_back(splitting(Regex::literal(mark), Delimiters::with_next));
  } else if (type == "Split") {
    steps.push_back(splitting(pattern_of(step), delimiters_of(step), step.flag("invert", false)));
  } else if (type == "Digits") {
    split("[\\p{N}" + class_items(newest_numbers) + ']',
          step.flag("individual_digits", false) ? Delimiters::isolated : Delimiters::contiguous);
  } else if (type == "Punctuation") {
    split(punctuation, delimiters_of(step));
  } else if (type == "Whitespace") {
    split(fmt::format(R"([{0}]+|[^{0}\s]+)", R"(\p{Alphabetic}\p{L}\p{M}\p{Nd}\p{Pc}\p{Join_Control})"),
          Delimiters::removed, true);
  } else if (type == "WhitespaceSplit" || type == "BertPreTokenizer") {
    split(R"(\s)", Delimiters::removed);
    if (type == "BertPreTokenizer") split(punctuation, Delimiters::isolated);
  } else {
    fail<UnsupportedError>("the pre-tokenizer '{}' is not supported", type);
  }
}

}  // namespace

void for_each_step(const Json* description, const std::string& key,
                   const std::function<void(const Settings&, const std::string&)>& visit) {
  std::vector<const Json*> waiting(description != nullptr ? 1 : 0, description);
  for (std::size_t seen = 0; !waiting.empty(); ++seen) {
    if (seen + waiting.size() > max_steps)
      fail<FileError>("a tokenizer may have {} steps of each kind", max_steps);
    const Settings step(*waiting.back());
    waiting.pop_back();
    if (const std::string type = step.text("type"); type != "Sequence") {
      visit(step, type);
    } else {
      for (auto inner = step.list(key).rbegin(); inner != step.list(key).rend(); ++inner)
        waiting.push_back(&*inner);
    }
  }
}

std::vector<Normalizer> read_normalizers(const Json* description) {
  std::vector<Normalizer> steps;
  for_each_step(description, "normalizers", [&](const Settings& step, const std::string& type) {
    type == "BertNormalizer" ? add_bert_normalizers(step, steps)
                             : steps.push_back(normalizer_for(step, type));
  });
  return steps;
}

std::vector<PreTokenizer> read_pre_tokenizers(const Json* description) {
  std::vector<PreTokenizer> steps;
  for_each_step(description, "pretokenizers", [&](const Settings& step, const std::string& type) {
    add_pre_tokenizers(step, type, steps);
  });
  return steps;
}

// The visible bytes of Latin-1 stand for themselves. The others, 0 to 32, 127 to 160 and 173, follow from
// U+0100.

char32_t character_for_byte(unsigned char byte) {
  return byte <= 32 ? 256 + byte : byte >= 127 && byte <= 160 ? 289 + (byte - 127) : byte == 173 ? 323 : byte;
}

std::optional<char> byte_for_character(char32_t character) {
  const auto byte = static_cast<unsigned char>(character < 289   ? character
                                               : character < 323 ? character - 289 + 127
                                                                 : 173);
  return character_for_byte(byte) == character ? std::optional(static_cast<char>(byte)) : std::nullopt;
}

}  // namespace engine::text::detail
