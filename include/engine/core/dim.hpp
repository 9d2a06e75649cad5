#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

namespace engine {

class Dim;

/// The size that each symbol stands for, by the symbol's name.
using Bindings = std::map<std::string, Dim, std::less<>>;

namespace detail {
struct DimTerms;
struct DimAlgebra;
}  // namespace detail

/// A size: a number, or an integer expression over named symbols that are never negative.
/// Expressions are kept in a normal form, so `n + n == 2 * n`. Arithmetic throws on overflow.
class Dim {
 public:
  Dim() = default;
  /// A size that is this number.
  template <std::integral T>
  Dim(T value) : constant_(static_cast<std::int64_t>(value)) {}
  /// Parses a symbol or an expression, such as "batch" or "(height + 1) / 2".
  Dim(const char* expression) : Dim(parse(expression)) {}
  /// Parses integers and symbols joined by `+ - * /`, parentheses, `min`, `max` and `broadcast`. Throws
  /// ValueError for anything else.
  static Dim parse(std::string_view expression);

  /// Whether the size is a plain number, without symbols.
  bool is_static() const { return !terms_; }
  /// The size as a number. Throws if it is symbolic.
  std::int64_t value() const { return is_static() ? constant_ : throw_symbolic(); }
  /// The name if this is a lone symbol, otherwise empty.
  std::string_view symbol() const;
  /// True if no values of the symbols can make this negative.
  bool is_nonnegative() const;

  /// This size with each symbol that `bindings` has replaced by its value. Other symbols stay.
  Dim substitute(const Bindings& bindings) const;
  /// Adds the names of the symbols in this size to `symbols`.
  void collect_symbols(std::set<std::string>& symbols) const;

  /// Equality of expressions: false does not mean that the sizes differ at run time.
  friend bool operator==(const Dim& a, const Dim& b) {
    return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || same_terms(a, b));
  }

 private:
  friend struct detail::DimAlgebra;
  [[noreturn]] std::int64_t throw_symbolic() const;
  static bool same_terms(const Dim& a, const Dim& b);

  std::int64_t constant_ = 0;
  std::shared_ptr<const detail::DimTerms> terms_;
};

///@{
/// @brief Arithmetic on sizes, which gives an expression if an operand is symbolic. Throws on overflow.
Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
///@}
/// The quotient of two sizes, rounded down. Throws ValueError if `b` is 0.
Dim operator/(const Dim& a, const Dim& b);
/// The smaller size, or the expression `min(a, b)` if that depends on the symbols.
Dim min(const Dim& a, const Dim& b);
/// The larger size, or the expression `max(a, b)` if that depends on the symbols.
Dim max(const Dim& a, const Dim& b);
/// The size that broadcasting `a` against `b` gives. Throws if they cannot be broadcast.
Dim broadcast(const Dim& a, const Dim& b);

/// True only if the two differ whatever the symbols are. Shape rules leave other cases to run time.
bool differ(const Dim& a, const Dim& b);

/// The size as a number or an expression, such as "batch".
std::string to_string(const Dim& dim);

}  // namespace engine
