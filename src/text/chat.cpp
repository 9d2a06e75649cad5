// A template is recognised by its markers, and its variant by a few of its literals. Anything else that could
// reach the prompt, such as another marker or a persona of its own, makes it unknown.
#include <chrono>
#include <engine/text/chat.hpp>

#include "text/regex.hpp"
#include "text/settings.hpp"
#include "text/unicode.hpp"

namespace engine::text {

using namespace text::detail;

namespace {

bool has(std::string_view source, std::string_view pattern) { return Regex(pattern).is_in(source); }

[[noreturn]] void refuse_template(std::string_view reason) {
  fail<UnsupportedError>(
      "the model's chat template is not that of ChatML, Llama 2, Llama 3, Mistral or Zephyr: {}", reason);
}

/// `known` matches the markers of the family.
void require_no_other_text(std::string_view source, std::string_view known, const std::string& persona) {
  const std::string rest =
      Regex(known).replace(persona.empty() ? source : Regex::literal(persona).replace(source, ""), "");
  const Regex foreign(
      R"(<[|｜][^<>\s]{1,40}[|｜]>|\[/?[A-Z_]{4,40}\]|You(?: are|'re) (?!provided with function)\w+|Reasoning Mode)");
  if (const std::optional<std::string> found = foreign.first_match(rest))
    refuse_template(fmt::format("it has '{}'", *found));
}

/// As "26 Jul 2024".
std::string today() {
  const std::chrono::year_month_day date(
      std::chrono::floor<std::chrono::days>(std::chrono::system_clock::now()));
  const std::string_view months = "JanFebMarAprMayJunJulAugSepOctNovDec";
  return fmt::format("{:02} {} {}", unsigned{date.day()},
                     months.substr(std::size_t{3} * (unsigned{date.month()} - 1), 3), int{date.year()});
}

std::string_view without_newlines(std::string_view text, bool at_end) {
  text.remove_prefix(std::min(text.find_first_not_of('\n'), text.size()));
  return at_end ? text.substr(0, text.find_last_not_of('\n') + 1) : text;
}

}  // namespace

ChatFormat::ChatFormat(std::string_view chat_template, std::string first_token, std::string last_token) {
  require_utf8(chat_template, "the chat template");
  const std::string source =
      Regex(R"(\\n)").replace(Regex(R"((?s)\{#.*?#\})").replace(chat_template, ""), "\n");
  if (has(source, R"(<\|im_start\|>)")) {
    recognize_chat_ml(source);
  } else if (has(source, R"(<\|start_header_id\|>)")) {
    recognize_llama3(source);
  } else if (has(source, R"(\[INST\])")) {
    recognize_instructions(source, first_token, last_token);
  } else if (has(source, R"('<\|user\|>\n' \+ message\['content'\] \+ eos_token)")) {
    require_no_other_text(source, R"(<\|(?:system|user|assistant)\|>)", {});
    system_ = {"<|system|>\n", last_token};
    user_ = {"<|user|>\n", last_token};
    assistant_ = {"<|assistant|>\n", std::move(last_token)};
    between_ = "\n";
  } else {
    refuse_template("it has none of their markers");
  }
  if (has(source, "bos_token") && !has(source, "<<SYS>>")) start_ = std::move(first_token);
}

void ChatFormat::recognize_chat_ml(std::string_view source) {
  default_system_ = Regex(R"(<\|im_start\|>system\n\K(?!['"])[^<{}+]+(?=<\|im_end\|>))").first_match(source);
  require_no_other_text(source, R"(<\|im_(?:start|end)\|>)", default_system_.value_or(""));
  if (!has(source, R"(<\|im_end\|>(?:['"] ?\+ ?['"])?\n)") ||
      has(source, R"(\| ?trim|<think></think>|\{\{-? *['"]</think>|strftime_now)"))
    refuse_template("it differs from ChatML between its markers");
  for (const auto& [frame, role] :
       {std::pair(&system_, "system"), {&user_, "user"}, {&assistant_, "assistant"}})
    *frame = {fmt::format("<|im_start|>{}\n", role), "<|im_end|>"};
  between_ = "\n";
  drops_old_thoughts_ = has(source, R"(split\('</think>'\)(?:\[-1\]|\|last))");
  always_thinks_ = has(source, "last_query_index");
  if (has(source, R"(assistant\n<think>\n['"] *-?\}\})")) reply_start_ = "<think>\n";
}

void ChatFormat::recognize_llama3(std::string_view source) {
  require_no_other_text(source, R"(<\|(?:start_header_id|end_header_id|eot_id|eom_id|python_tag)\|>)", {});
  for (const auto& [frame, role] :
       {std::pair(&system_, "system"), {&user_, "user"}, {&assistant_, "assistant"}})
    *frame = {.open = fmt::format("<|start_header_id|>{}<|end_header_id|>\n\n", role),
              .close = "<|eot_id|>",
              .trims = has(source, R"(\| ?trim)")};
  const std::optional<std::string> cutoff = Regex(R"(Cutting Knowledge Date: [\w ]+\n)").first_match(source);
  if (!cutoff) return;
  const std::optional<std::string> date =
      has(source, "strftime_now") ? today() : Regex(R"(date_string = "\K[\w ]+)").first_match(source);
  if (!date) refuse_template("it differs from Llama 3 in its dates");
  system_.open += fmt::format("{}Today Date: {}\n\n", *cutoff, *date);
  default_system_ = "";
}

/// Llama 2, and Mistral's versions, which differ in their spaces.
void ChatFormat::recognize_instructions(std::string_view source, const std::string& first_token,
                                        const std::string& last_token) {
  const std::optional<std::string> open = Regex(R"(['"]\K ?\[INST\] ?(?=['"]))").first_match(source);
  const std::optional<std::string> close = Regex(R"(['"]\K ?\[/INST\] ?(?=['"]))").first_match(source);
  if (!open || !close) refuse_template("its [INST] is not a text of its own");
  if (has(source, "<<SYS>>")) {
    if (!has(source, "false == true"))
      require_no_other_text(source, R"(\[/?INST\])", {});  // which turns a persona off
    user_ = {.open = first_token + *open, .close = *close, .trims = true};
    system_ = {"<<SYS>>\n", "\n<</SYS>>\n\n"};
    assistant_ = {"", last_token, " ", " ", true};
    system_place_ = SystemPlace::first_user;
    return;
  }
  require_no_other_text(source, R"(\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]+)\])", {});
  user_ = {*open, *close};
  assistant_ = {.close = last_token,
                .lead = has(source, R"(['"] ['"] ?\+ ?message\[.content.\])") ? " " : "",
                .trims = has(source, R"(message\[.content.\] ?\| ?trim)")};
  if (has(source, R"(eos_token ?\+ ?' ')")) after_reply_ = " ";
  const std::optional<std::string> system = Regex(R"(\[SYSTEM_PROMPT\] ?)").first_match(source);
  system_ = system ? Frame{*system, "[/SYSTEM_PROMPT]"} : Frame{"", "\n\n"};
  system_place_ = system                                        ? SystemPlace::own_turn
                  : has(source, "loop.last and system_message") ? SystemPlace::last_user
                  : has(source, "system_message")               ? SystemPlace::first_user
                                                                : SystemPlace::nowhere;
}

/// A model that reasons sees only the thoughts of its last reply.
std::vector<TextPart> ChatFormat::reply_parts(std::string_view content, bool is_last) const {
  constexpr std::string_view begin = "<think>";
  constexpr std::string_view end = "</think>";
  std::string_view thoughts;
  if (drops_old_thoughts_ && (always_thinks_ || !is_last) && content.find(end) != std::string_view::npos) {
    thoughts = content.substr(0, content.find(end));
    if (const std::size_t at = thoughts.rfind(begin); at != std::string_view::npos)
      thoughts.remove_prefix(at + begin.size());
    content = without_newlines(content.substr(content.rfind(end) + end.size()), false);
  }
  if (!always_thinks_ || !is_last)
    return {{assistant_.lead}, {std::string(content), Markup::tags}, {assistant_.trail}};
  return {{"<think>\n"},
          {std::string(without_newlines(thoughts, true)), Markup::tags},
          {"\n</think>\n\n"},
          {std::string(without_newlines(content, false)), Markup::tags}};
}

EncodedChat ChatFormat::encode(const Tokenizer& tokenizer, std::span<const Message> messages) const {
  if (messages.empty()) fail("a conversation needs a message");
  for (const Message& message : messages) {
    require_utf8(message.content, "a message");
    if (message.role != "system" && message.role != "user" && message.role != "assistant")
      fail("a message's role must be system, user or assistant, got '{}'", message.role);
    if (message.role == "system" && system_place_ != SystemPlace::own_turn &&
        (&message != messages.data() || system_place_ == SystemPlace::nowhere))
      fail("this model's chat format takes {}", system_place_ == SystemPlace::nowhere
                                                    ? "no system message"
                                                    : "a system message only at the start");
  }
  const auto is_user = [](const Message& message) { return message.role == "user"; };
  const Message* host = nullptr;  // of the system message
  if (messages[0].role == "system" && system_place_ != SystemPlace::own_turn) {
    for (const Message& message : messages) {
      if (is_user(message) && (host == nullptr || system_place_ == SystemPlace::last_user)) host = &message;
    }
    if (host == nullptr) fail("this model's chat format needs a user's message after the system's");
  }

  std::vector<TextPart> parts{{start_}};
  const auto add_system = [&](std::string_view content) {
    parts.insert(parts.end(), {{system_.open},
                               {std::string(system_.trims ? trimmed(content) : content), Markup::none},
                               {system_.close + between_}});
  };
  if (messages[0].role != "system" && default_system_) add_system(*default_system_);
  EncodedChat chat;
  for (const Message& message : messages) {
    if (message.role == "system") {
      if (host == nullptr) add_system(message.content);
    } else if (is_user(message)) {
      parts.push_back({user_.open});
      if (&message == host) add_system(messages[0].content);
      const std::string_view content = !user_.trims       ? message.content
                                       : &message == host ? without_trailing_space(message.content)
                                                          : trimmed(message.content);
      parts.insert(parts.end(), {{std::string(content), Markup::none}, {user_.close + between_}});
    } else {
      parts.push_back({assistant_.open});
      const std::size_t first = parts.size();
      std::ranges::move(reply_parts(assistant_.trims ? trimmed(message.content) : message.content,
                                    &message == &messages.back()),
                        std::back_inserter(parts));
      parts.insert(parts.end(), {{assistant_.close}, {between_ + after_reply_}});
      chat.replies.emplace_back(first, parts.size() - 1);
    }
  }
  if (messages.back().role != "assistant") parts.push_back({assistant_.open + reply_start_});
  EncodedParts encoded = tokenizer.encode_parts(parts);
  for (auto& [first, end] : chat.replies)
    std::tie(first, end) = std::pair(encoded.starts[first], encoded.starts[end]);
  chat.ids = std::move(encoded.ids);
  return chat;
}

}  // namespace engine::text
