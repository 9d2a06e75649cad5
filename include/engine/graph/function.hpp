#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "engine/core/tensor.hpp"

namespace engine {

class Value;
/// A list of values, such as a call's arguments or a tuple's items.
using Values = std::vector<Value>;

/// A function, or a function object with one call operator that is not a template.
template <class F>
concept Callable = std::is_function_v<std::remove_pointer_t<F>> || requires { &F::operator(); };

namespace detail {

struct FunctionImpl;
struct FunctionAccess;

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

template <class T>
inline constexpr bool is_vector = false;
template <class T>
inline constexpr bool is_vector<std::vector<T>> = true;

/// @cond
template <class F>
struct SignatureOf : SignatureOf<decltype(std::function{std::declval<F>()})> {};
/// @endcond
template <class R, class... Parameters>
struct SignatureOf<std::function<R(Parameters...)>> {
  using Result = R;
  using Arguments = std::tuple<typename Unlocated<std::decay_t<Parameters>>::Type...>;
};

void require_arity(std::size_t expected, std::size_t given);

}  // namespace detail

/// A function as a value: it can be chosen by a switch, bound by `partial`, passed, returned and called.
/// Its parameters and its result are tensors, functions, or tuples and vectors of those.
class Function {
 public:
  /// Wraps a function or a lambda whose parameters are not `auto`. `name` labels it in a recorded graph.
  template <Callable F>
  Function(F callable, std::string name = {});

  /// A function that takes any number of arguments.
  static Function variadic(std::function<Value(const Values&)> body, std::string name = {});

  /// Calls the function. While tracing, a C++ function is recorded in line; `call` would record a node.
  template <class... Arguments>
  Value operator()(const Arguments&... arguments) const;
  /// Calls the function with a list of arguments. While tracing, a C++ function is recorded in line.
  Value invoke(const Values& arguments) const;

 private:
  friend struct detail::FunctionAccess;
  explicit Function(std::shared_ptr<const detail::FunctionImpl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const detail::FunctionImpl> impl_;
};

/// What a Function takes and returns: a tensor, a function or a tuple of values.
class Value {
 public:
  /// The empty tuple, which a function without a result returns.
  Value() = default;
  /// Holds a tensor, sharing its elements.
  Value(Tensor tensor) : content_(std::move(tensor)) {}
  /// Holds a function.
  Value(Function function) : content_(std::move(function)) {}
  /// Holds a C++ function or a lambda, as a Function.
  template <Callable F>
  Value(F callable) : Value(Function(std::move(callable))) {}
  /// A tuple of the vector's items.
  template <class T>
  Value(const std::vector<T>& items) : content_(Values(items.begin(), items.end())) {}
  /// A tuple of the items of a `std::tuple`, `std::pair` or `std::array`.
  template <detail::TupleLike Tuple>
  Value(const Tuple& items)
      : content_(std::apply([](const auto&... item) { return list(item...); }, items)) {}

  /// A list with one value for each argument.
  template <class... Items>
  static Values list(const Items&... items) {
    Values values;
    (values.emplace_back(items), ...);
    return values;
  }

  /// Whether this is a tensor, as opposed to a function or a tuple.
  bool is_tensor() const { return std::holds_alternative<Tensor>(content_); }
  /// Whether this is a function, as opposed to a tensor or a tuple.
  bool is_function() const { return std::holds_alternative<Function>(content_); }

  /// The tensor. Throws TypeError for a function or a tuple.
  const Tensor& tensor() const;
  /// The function. Throws TypeError for a tensor or a tuple.
  const Function& function() const;
  /// The tuple's items. Throws TypeError for a tensor or a function.
  const Values& items() const;
  /// One item of a tuple. Throws IndexError past the end, and TypeError if this is no tuple.
  const Value& operator[](std::size_t i) const;
  /// Converts implicitly, as `tensor()` does.
  operator Tensor() const { return tensor(); }
  /// Converts implicitly, as `function()` does.
  operator Function() const { return function(); }

  /// Converts to a tensor, a function, or a tuple, array or vector of those.
  template <class T>
  T as() const {
    if constexpr (std::is_same_v<T, Value>) {
      return *this;
    } else if constexpr (std::is_same_v<T, Function>) {
      return function();
    } else if constexpr (detail::is_vector<T>) {
      T all;
      for (const Value& item : items()) all.push_back(item.as<typename T::value_type>());
      return all;
    } else if constexpr (detail::TupleLike<T>) {
      return unpack<T>(items());
    } else if constexpr (!std::is_void_v<T>) {
      return tensor();
    }
  }

 private:
  friend class Function;

  template <class Tuple>
  static Tuple unpack(const Values& values) {
    detail::require_arity(std::tuple_size_v<Tuple>, values.size());
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Tuple{values[I].template as<std::tuple_element_t<I, Tuple>>()...};
    }(std::make_index_sequence<std::tuple_size_v<Tuple>>());
  }

  std::variant<Values, Tensor, Function> content_;
};

template <class... Arguments>
Value Function::operator()(const Arguments&... arguments) const {
  return invoke(Value::list(arguments...));
}

template <Callable F>
Function::Function(F callable, std::string name)
    : Function(variadic(
          [callable = std::move(callable)](const Values& values) mutable -> Value {
            using Signature = detail::SignatureOf<F>;
            auto arguments = Value::unpack<typename Signature::Arguments>(values);
            if constexpr (std::is_void_v<typename Signature::Result>) {
              std::apply(callable, arguments);
              return {};
            } else {
              return std::apply(callable, arguments);
            }
          },
          std::move(name))) {}

}  // namespace engine
