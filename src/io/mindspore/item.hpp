// MindIR is a functional program over Python's values. The importer runs it, and records only the tensors.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "core/fail.hpp"
#include "engine/core/tensor.hpp"

namespace engine::detail::mindir {

struct GraphProto;
struct Item;
using Items = std::vector<Item>;

/// Items that are shared, not copied. Their number and nesting are limited, so that walking them is cheap.
class Tuple {
 public:
  Tuple(Items items);

  const Items& items() const { return *items_; }
  /// Nested ones included.
  std::size_t total() const { return total_; }

 private:
  std::shared_ptr<const Items> items_;
  std::size_t total_ = 1;
  std::size_t depth_ = 1;
};

struct None {
  friend bool operator==(None, None) = default;
};
/// Orders effects, which we keep in program order anyway.
struct Token {
  friend bool operator==(Token, Token) = default;
};
/// A value of a kind that we cannot use.
struct Opaque {};
/// The result of code that raises an exception.
struct Never {};

struct Closure {
  const GraphProto* function = nullptr;
  Tuple bound;          // the values that it captures, then its leading arguments
  bool is_due = false;  // a tail call that has all its arguments, and that a loop will make
};

/// One of several items, as decided in each run. The selector is that of `branch`.
struct Choice {
  Tensor selector;
  Tuple options;
};

/// An integer is a Dim, so that arithmetic on sizes stays symbolic.
struct Item : std::variant<None, Token, Opaque, Never, bool, Dim, double, std::string_view, DType, Tensor,
                           Tuple, Closure, Choice> {
  using variant::variant;

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(*this);
  }
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(this);
  }
  bool is_number() const { return is<bool>() || is<Dim>() || is<double>(); }
  /// What a tuple, closure or choice holds; null for the others.
  const Tuple* parts() const;
  Item with_parts(const Tuple& parts) const;

  // These convert, and throw if they cannot.

  /// A number becomes bool, int64 or float32.
  Tensor tensor() const;
  const Items& items() const;
  Dim dim() const;
  /// Of a number, a constant tensor or nested tuples. None has none.
  Shape dims() const;
  std::int64_t integer() const;
  Ints integers() const;
  double real() const;
  std::string_view text() const;
  /// Newer files give a dtype by its number.
  DType dtype() const;
};

Tuple tuple_of(const Tensors& tensors);
Tuple tuple_of(const Shape& dims);

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<const Args&...> what, const Args&... args) {
  fail<UnsupportedError>("{} is not supported", fmt::vformat(what, fmt::make_format_args(args...)));
}

}  // namespace engine::detail::mindir
