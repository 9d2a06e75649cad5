#include "text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <bit>

#include "text/settings.hpp"
#include "text/unicode_versions.hpp"

namespace engine::text::detail {
namespace {

/// The length of the first character, or a negative number if there is none.
std::ptrdiff_t read_character(std::string_view text, utf8proc_int32_t& character) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                          &character);
}

/// How many bytes at the start could begin a character.
std::size_t plausible_bytes(std::string_view bytes) {
  const auto length = static_cast<std::size_t>(std::countl_one(static_cast<unsigned char>(bytes[0])));
  for (std::size_t count = std::min(bytes.size(), length); count > 0 && length <= 4; --count) {
    for (const char filler : {'\x80', '\xbf'}) {
      std::array<char, 4> completed{filler, filler, filler, filler};
      bytes.copy(completed.data(), count);
      if (utf8proc_int32_t character = 0; read_character({completed.data(), length}, character) > 0)
        return count;
    }
  }
  return 0;
}

}  // namespace

void require_utf8(std::string_view text, std::string_view what) {
  utf8proc_int32_t character = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::ptrdiff_t length = read_character(text.substr(at), character);
    if (length <= 0)
      fail("{} is not UTF-8: see byte {}{}", what, at,
           text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") ? ". It looks like UTF-16" : "");
    at += length;
  }
}

char32_t take_character(std::string_view& text) {
  utf8proc_int32_t character = 0;
  text.remove_prefix(std::max<std::ptrdiff_t>(read_character(text, character), 1));
  return character;
}

void append_character(std::string& text, char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(),
              bytes.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data()));
}

std::size_t previous_character(std::string_view text, std::size_t end) {
  while (--end > 0 && (text[end] & 0xc0) == 0x80) {
  }
  return end;
}

bool is_space(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_word_character(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

std::string_view without_leading_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(take_character(rest));) text = rest;
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty()) {
    const std::size_t start = previous_character(text, text.size());
    if (std::string_view last = text.substr(start); !is_space(take_character(last))) break;
    text = text.substr(0, start);
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower;
  while (!text.empty()) {
    const char32_t character = take_character(text);
    char32_t small = utf8proc_tolower(static_cast<utf8proc_int32_t>(character));
    for (const auto& [first, last, first_small] : newer_capitals) {
      if (character >= first && character <= last) small = first_small + (character - first);
    }
    append_character(lower, small);
    if (character == U'\u0130') append_character(lower, U'\u0307');  // the only one that becomes two
  }
  return lower;
}

/// utf8proc's own ordering of marks takes quadratic time, so they are sorted here.
std::string normal_form(std::string_view text, bool composes, bool is_compatible) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                                     (is_compatible ? UTF8PROC_COMPAT : 0));
  std::vector<utf8proc_int32_t> characters;
  for (std::array<utf8proc_int32_t, 32> parts{}; !text.empty();) {
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(take_character(text)),
                                               parts.data(), parts.size(), options, nullptr);
    characters.insert(characters.end(), parts.begin(), parts.begin() + count);
  }
  const auto class_of = [](utf8proc_int32_t character) {
    return utf8proc_get_property(character)->combining_class;
  };
  for (auto marks = characters.begin(); marks != characters.end();) {
    marks = std::find_if(marks, characters.end(), class_of);
    const auto end = std::find_if_not(marks, characters.end(), class_of);
    std::ranges::stable_sort(marks, end, {}, class_of);
    marks = end;
  }
  characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), options));
  std::string result;
  for (const utf8proc_int32_t character : characters) append_character(result, character);
  return result;
}

void move_characters(std::string& bytes, std::string& text) {
  std::string_view rest = bytes;
  for (utf8proc_int32_t character = 0; !rest.empty();) {
    const std::ptrdiff_t length = read_character(rest, character);
    const std::size_t taken = length > 0 ? length : plausible_bytes(rest);
    if (length <= 0 && taken == rest.size()) break;
    text += length > 0 ? rest.substr(0, taken) : replacement_character;
    rest.remove_prefix(std::max<std::size_t>(taken, 1));
  }
  bytes.erase(0, bytes.size() - rest.size());
}

}  // namespace engine::text::detail
