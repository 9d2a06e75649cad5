#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <concepts>
#include <string>

#include "engine/core/device.hpp"
#include "engine/core/error.hpp"
#include "engine/core/shape.hpp"

namespace engine::detail {

template <class Kind>
[[noreturn, gnu::noinline]] void throw_formatted(fmt::string_view format, fmt::format_args args) {
  throw Kind(fmt::vformat(format, args));
}

template <class Kind = ValueError, class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_formatted<Kind>(format, fmt::make_format_args(args...));
}

/// Runs `body`; an Error leaving it gains `describe()` as its context.
template <class Body, class Describe>
decltype(auto) with_context(const Body& body, const Describe& describe) {
  try {
    return body();
  } catch (Error& error) {
    error.add_context(describe());
    throw;
  }
}

/// `text_of` each item, separated by commas.
template <class Range, class TextOf>
std::string join(const Range& items, const TextOf& text_of) {
  std::string text;
  const char* separator = "";
  for (const auto& item : items) {
    text.append(separator).append(text_of(item));
    separator = ", ";
  }
  return text;
}

template <class Range>
std::string join(const Range& items) {
  return join(items, [](const auto& item) { return fmt::format("{}", item); });
}

/// Takes no width: deriving from fmt's string formatter would compile that into every file.
template <class T>
struct FormatByToString {
  constexpr auto parse(fmt::format_parse_context& context) const { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    const auto& text = to_string(value);
    return std::copy(text.begin(), text.end(), context.out());
  }
};

}  // namespace engine::detail

template <>
struct fmt::formatter<engine::Device> : engine::detail::FormatByToString<engine::Device> {};
template <>
struct fmt::formatter<engine::DType> : engine::detail::FormatByToString<engine::DType> {};
template <>
struct fmt::formatter<engine::Dim> : engine::detail::FormatByToString<engine::Dim> {};
template <>
struct fmt::formatter<engine::Shape> : engine::detail::FormatByToString<engine::Shape> {};
template <>
struct fmt::formatter<engine::Ints> : engine::detail::FormatByToString<engine::Shape> {};
template <>
struct fmt::formatter<engine::TensorType> : engine::detail::FormatByToString<engine::TensorType> {};
