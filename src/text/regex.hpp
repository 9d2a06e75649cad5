#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace engine::text::detail {

/// A regular expression over UTF-8, by PCRE2. The texts must be valid.
class Regex {
 public:
  explicit Regex(std::string_view pattern);
  /// One that matches just this text.
  static Regex literal(std::string_view text);

  /// Calls `visit(begin, end)` for each match that is not empty.
  void for_each_match(std::string_view text,
                      const std::function<void(std::size_t, std::size_t)>& visit) const;
  std::optional<std::string> first_match(std::string_view text) const;
  bool is_in(std::string_view text) const { return first_match(text).has_value(); }
  std::string replace(std::string_view text, std::string_view by) const;

 private:
  std::shared_ptr<void> code_;
};

/// From hexadecimal ranges such as "41-5A 5F" to what stands for them between a pattern's brackets.
std::string class_items(std::string_view ranges);

}  // namespace engine::text::detail
