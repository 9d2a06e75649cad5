#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace engine::text::detail {

/// Throws ValueError, with the first bad byte's position, otherwise.
void require_utf8(std::string_view text, std::string_view what);

// The texts below are UTF-8.

/// Removes the first character and returns it.
char32_t take_character(std::string_view& text);
void append_character(std::string& text, char32_t character);
/// Where the character before `end` starts.
std::size_t previous_character(std::string_view text, std::size_t end);

bool is_space(char32_t character);
/// A letter, mark, digit or underscore.
bool is_word_character(char32_t character);
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);
inline std::string_view trimmed(std::string_view text) {
  return without_leading_space(without_trailing_space(text));
}

std::string lower_case(std::string_view text);
/// NFD, or with the flags NFC, NFKD and NFKC.
std::string normal_form(std::string_view text, bool composes, bool is_compatible);

/// Moves the whole characters of `bytes` to `text`, with U+FFFD for bytes that cannot become one. An
/// incomplete last character stays.
void move_characters(std::string& bytes, std::string& text);
inline constexpr std::string_view replacement_character = "\uFFFD";

}  // namespace engine::text::detail
