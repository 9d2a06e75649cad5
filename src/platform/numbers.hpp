#pragma once

#include <charconv>
#include <optional>
#include <string>

#ifndef __cpp_lib_to_chars
#include <xlocale.h>

#include <cerrno>
#include <cmath>
#include <cstdlib>
#endif

namespace engine::detail {

/// What `std::from_chars` makes of all of `text`. The libc++ of Emscripten and of most Macs lacks that.
inline std::optional<double> parse_double(const std::string& text) {
  const char* end = text.data() + text.size();
#ifdef __cpp_lib_to_chars
  double value = 0;
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
#else
  if (text.empty() || text[0] == '+' || text.find_first_of(" \t\n\v\f\rxX") != std::string::npos)
    return std::nullopt;
  static const locale_t classic = newlocale(LC_ALL_MASK, "C", nullptr);
  char* stop = nullptr;
  errno = 0;
  const double value = strtod_l(text.data(), &stop, classic);
  const bool is_in_range = errno != ERANGE || (value != 0 && std::isfinite(value));
  return is_in_range && stop == end ? std::optional(value) : std::nullopt;
#endif
}

}  // namespace engine::detail
