#include "text/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "text/settings.hpp"
#include "text/unicode_versions.hpp"

namespace engine::text::detail {
namespace {

constexpr std::size_t max_pattern_bytes = 1 << 15;

/// The pattern with the classes that Hugging Face's engine has. PCRE2's `\s` also takes U+180E, which has not
/// been white space since Unicode 6.3.
std::string with_current_classes(std::string_view pattern) {
  std::string result;
  for (bool is_in_class = false; !pattern.empty();) {
    const bool is_category =
        pattern.starts_with("\\p{") && pattern.substr(0, 6).find('}') != std::string_view::npos;
    const std::string_view item = pattern.substr(0, is_category          ? pattern.find('}') + 1
                                                    : pattern[0] == '\\' ? 2
                                                                         : 1);
    pattern.remove_prefix(item.size());
    if (item == "[" || item == "]") is_in_class = item == "[";
    std::string all(item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item);
    for (const auto& [category, ranges] : newer_characters) {
      if (is_category && category.starts_with(item.substr(3, item.size() - 4))) all += class_items(ranges);
    }
    result += is_category && !is_in_class ? '[' + all + ']' : all;
  }
  return result;
}

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 200> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

template <class T>
auto owned(T* pointer, void (*release)(T*)) {
  if (pointer == nullptr) throw std::bad_alloc();
  return std::unique_ptr<T, void (*)(T*)>(pointer, release);
}

}  // namespace

std::string class_items(std::string_view ranges) {
  std::string items = "\\x{";
  for (const char c : ranges) items += c == ' ' ? "}\\x{" : c == '-' ? "}-\\x{" : std::string(1, c);
  return items + '}';
}

Regex::Regex(std::string_view pattern) {
  if (pattern.size() > max_pattern_bytes) fail<FileError>("a pattern may have {} bytes", max_pattern_bytes);
  const std::string source = with_current_classes(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                                   &offset, nullptr);
  if (code == nullptr) fail<FileError>("the pattern '{:.200}' is not valid: {}", pattern, error_text(error));
  code_ = owned(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

Regex Regex::literal(std::string_view text) {
  std::string pattern;
  for (const char c : text) pattern += (c & 0x80) != 0 ? std::string(1, c) : fmt::format("\\x{:02x}", c);
  return Regex(pattern);
}

void Regex::for_each_match(std::string_view text,
                           const std::function<void(std::size_t, std::size_t)>& visit) const {
  // The limit on backtracking grows with the text, so that only a pattern can exceed it.
  const auto limits = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(limits.get(), std::min<std::size_t>(100'000 + 16 * text.size(), UINT32_MAX));
  const auto match = owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  for (std::size_t from = 0; from < text.size(); from = bounds[1]) {
    const int status =
        pcre2_match(static_cast<const pcre2_code*>(code_.get()), reinterpret_cast<PCRE2_SPTR>(text.data()),
                    text.size(), from, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), limits.get());
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status < 0) fail("a pattern cannot be matched in reasonable time: {}", error_text(status));
    visit(bounds[0], bounds[1]);
  }
}

std::optional<std::string> Regex::first_match(std::string_view text) const {
  std::optional<std::string> first;
  for_each_match(text, [&](std::size_t begin, std::size_t end) {
    if (!first) first = text.substr(begin, end - begin);
  });
  return first;
}

std::string Regex::replace(std::string_view text, std::string_view by) const {
  std::string result;
  std::size_t done = 0;
  for_each_match(text, [&](std::size_t begin, std::size_t end) {
    result.append(text.substr(done, begin - done)).append(by);
    done = end;
  });
  return result.append(text.substr(done));
}

}  // namespace engine::text::detail
