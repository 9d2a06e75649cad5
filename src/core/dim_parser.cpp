#include <charconv>

#include "core/fail.hpp"
#include "core/symbols.hpp"
#include "core/text.hpp"

namespace engine {
namespace {

using namespace detail;

class DimParser {
 public:
  explicit DimParser(std::string_view text) : text_(text), rest_(text) {}

  Dim parse() {
    Dim dim = sum();
    skip_spaces();
    if (!rest_.empty()) reject("an operator");
    return dim;
  }

 private:
  static constexpr int max_depth = 200;

  Dim sum() {
    Dim dim = product();
    while (true) {
      if (accept('+')) {
        dim = dim + product();
      } else if (accept('-')) {
        dim = dim - product();
      } else {
        return dim;
      }
    }
  }

  Dim product() {
    Dim dim = factor();
    while (true) {
      if (accept('*')) {
        dim = dim * factor();
      } else if (accept('/')) {
        dim = dim / factor();
      } else {
        return dim;
      }
    }
  }

  Dim factor() {
    if (++depth_ > max_depth) fail("a size expression nests deeper than {}", max_depth);
    Dim dim = accept('-') ? -factor() : accept('(') ? closed(sum()) : word();
    --depth_;
    return dim;
  }

  Dim word() {
    const auto length =
        static_cast<std::size_t>(std::ranges::find_if_not(rest_, is_word_character) - rest_.begin());
    if (length == 0) reject("a number or a name");
    const std::string_view word = rest_.substr(0, length);
    if (is_digit(word[0])) {
      std::int64_t number = 0;
      const auto [end, error] = std::from_chars(word.data(), word.data() + length, number);
      if (error != std::errc() || end != word.data() + length) reject("a 64-bit number");
      rest_.remove_prefix(length);
      return number;
    }
    rest_.remove_prefix(length);
    if (!accept('(')) return make_symbol(std::string(word));
    if (word != "min" && word != "max" && word != "broadcast") reject("min, max or broadcast before '('");
    Dim dim = sum();
    while (accept(','))
      dim = word == "min" ? min(dim, sum()) : word == "max" ? max(dim, sum()) : broadcast(dim, sum());
    return closed(dim);
  }

  Dim closed(Dim dim) {
    if (!accept(')')) reject("')'");
    return dim;
  }

  void skip_spaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }

  bool accept(char token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  [[noreturn]] void reject(std::string_view expected) const {
    fail("in the size '{}', expected {} at position {}", text_.substr(0, 200), expected,
         text_.size() - rest_.size() + 1);
  }

  std::string_view text_;
  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace

Dim Dim::parse(std::string_view expression) { return DimParser(expression).parse(); }

}  // namespace engine
