/// @file
/// How the arguments of a call reach a cell's `construct`, and what may be declared about them.
#pragma once

#include <optional>
#include <string>

#include "engine/graph/function.hpp"

namespace engine {
namespace detail {

/// An argument that is no tensor, and so no input of a graph.
template <class T>
concept Setting = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_convertible_v<T, std::string_view>;

std::string number_text(long double number);

template <Setting T>
std::string setting_text(const T& setting) {
  if constexpr (std::is_enum_v<T>) {
    return std::to_string(static_cast<std::int64_t>(setting));
  } else if constexpr (std::is_arithmetic_v<T>) {
    return number_text(setting);
  } else {
    return std::string(setting);
  }
}

}  // namespace detail

namespace nn {

/// One argument of a cell, as `Cell::set_inputs` declares it: a tensor's type, a tuple or a number.
class InputSpec {
 public:
  /// A tensor of this type, in which -1 or a symbol is any size.
  InputSpec(TensorType type) : content_(std::move(type)) {}
  /// A tensor of this dtype and shape, in which -1 or a symbol is any size.
  InputSpec(DType dtype, const Shape& shape) : InputSpec(TensorType{dtype, shape}) {}
  /// A tensor with the dtype and shape of the example.
  InputSpec(const Tensor& example) : InputSpec(example.type()) {}
  /// A number or an enumerator, which each call must pass with this value.
  template <class T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  InputSpec(T number) : content_(detail::setting_text(number)) {}
  /// A tuple or vector with these items.
  static InputSpec tuple(std::vector<InputSpec> items) { return InputSpec(std::move(items), 0); }

  /// The declared type, or null if the argument is not a tensor.
  const TensorType* tensor() const { return std::get_if<TensorType>(&content_); }
  /// The declared items, or null if the argument is not a tuple.
  const std::vector<InputSpec>* items() const { return std::get_if<std::vector<InputSpec>>(&content_); }
  /// The declared value as text, or null if the argument is not a number.
  const std::string* number() const { return std::get_if<std::string>(&content_); }

 private:
  InputSpec(std::vector<InputSpec> all, int /*tag*/) : content_(std::move(all)) {}

  std::variant<TensorType, std::vector<InputSpec>, std::string> content_;
};

}  // namespace nn

namespace detail {

/// One call of a cell.
struct Invocation {
  Values inputs;
  /// The other arguments, as text, by their position among all.
  std::vector<std::pair<std::size_t, std::string>> settings;
  /// Calls `construct` with those, and with these in place of the inputs.
  std::function<Value(const Values&)> construct;
};

template <class... Arguments>
inline constexpr bool starts_with_tensor = false;
template <class First, class... Rest>
inline constexpr bool starts_with_tensor<First, Rest...> = std::derived_from<First, Tensor>;

template <class Cell>
concept TakesValues = requires(Cell& cell, const Values& values) { cell.construct(values); };

template <class Cell, class... Arguments>
concept Takes =
    TakesValues<Cell> || requires(Cell& cell, const Arguments&... all) { cell.construct(all...); };

/// A name that two bases have is ambiguous. That finds a member whatever its overloads.
struct MemberNames {
  int construct;
  int forward;
};
template <class Cell>
struct WithMemberNames : Cell, MemberNames {};

template <class Cell>
constexpr bool has_forward_for_construct() {
  if constexpr (std::is_final_v<Cell>) {
    return requires { &Cell::forward; } && !Takes<Cell, Tensor> && !requires { &Cell::construct; };
  } else {
    return !requires { &WithMemberNames<Cell>::forward; } && requires { &WithMemberNames<Cell>::construct; };
  }
}

/// Says what is wrong with a call, in place of the errors that trying it would give.
template <class Cell, class... Arguments>
constexpr bool check_call() {
  constexpr bool fits = Takes<Cell, Arguments...>;
  constexpr bool is_reported = fits || has_forward_for_construct<Cell>();  // CellOf says that itself
  static_assert(is_reported,
                "the cell has no public `construct` that takes this number of arguments, of these types");
  return fits;
}

template <class Cell, class... Arguments>
auto construct(Cell& cell, const Arguments&... arguments) {
  if constexpr (TakesValues<Cell>) {
    return cell.construct(Value::list(arguments...));
  } else {
    return cell.construct(arguments...);
  }
}

/// What `call` returns, with nothing as the empty tuple.
template <class Call>
Value value_from(const Call& call) {
  if constexpr (std::is_void_v<decltype(call())>) {
    call();
    return {};
  } else {
    return call();
  }
}

/// A setting as it is, or the next of the inputs as the argument's type.
template <class T>
decltype(auto) rebound(const T& argument, const Value*& next) {
  if constexpr (Setting<T>) {
    return argument;
  } else {
    return next++->template as<std::conditional_t<std::derived_from<T, Tensor>, Tensor,
                                                  std::conditional_t<Callable<T>, Function, T>>>();
  }
}

/// It refers to the arguments.
template <class Cell, class... Arguments>
Invocation invocation(Cell& cell, const Arguments&... arguments) {
  Invocation call;
  [[maybe_unused]] const auto add = [&]<class T>(const T& argument) {
    if constexpr (Setting<T>) {
      call.settings.emplace_back(call.inputs.size() + call.settings.size(), setting_text(argument));
    } else {
      call.inputs.emplace_back(argument);
    }
  };
  (add(arguments), ...);
  call.construct = [&](const Values& inputs) {
    if constexpr (TakesValues<Cell>) {
      return value_from([&] { return cell.construct(inputs); });
    } else {
      require_arity((std::size_t{!Setting<Arguments>} + ... + 0), inputs.size());
      [[maybe_unused]] const Value* next = inputs.data();
      const std::tuple<decltype(rebound(arguments, next))...> all{rebound(arguments, next)...};
      return value_from(
          [&] { return std::apply([&](const auto&... each) { return cell.construct(each...); }, all); });
    }
  };
  return call;
}

/// Becomes whichever type `construct` asks for.
struct AnyArgument {
  template <class T>
    requires std::same_as<T, Tensor> || std::same_as<T, Function> || std::same_as<T, Value> || is_vector<T> ||
             TupleLike<T>
  operator T() const {
    return value.as<T>();
  }

  const Value& value;
};

[[noreturn]] void reject_argument_count(std::size_t count);

inline constexpr std::size_t max_cell_arguments = 8;

/// Calls the overload of `construct` that takes this many arguments.
template <class Cell, std::size_t... I>
Value construct_from(Cell& cell, const Values& inputs, std::index_sequence<I...> /*tried*/ = {}) {
  if constexpr (TakesValues<Cell>) {
    return value_from([&] { return cell.construct(inputs); });
  } else {
    if constexpr (requires { cell.construct(AnyArgument{inputs[I]}...); }) {
      if (inputs.size() == sizeof...(I))
        return value_from([&] { return cell.construct(AnyArgument{inputs[I]}...); });
    }
    if constexpr (sizeof...(I) < max_cell_arguments) {
      return construct_from(cell, inputs, std::make_index_sequence<sizeof...(I) + 1>());
    } else {
      reject_argument_count(inputs.size());
    }
  }
}

template <class Cell, class Owner, class Result, class... Parameters>
Function bound_member(Cell& cell, Result (Owner::*member)(Parameters...)) {
  return [&cell, member](Parameters... arguments) { return (cell.*member)(arguments...); };
}

template <class Cell, class Owner, class Result, class... Parameters>
Function bound_member(Cell& cell, Result (Owner::*member)(Parameters...) const) {
  return [&cell, member](Parameters... arguments) { return (cell.*member)(arguments...); };
}

template <class Cell, class Result, class... Parameters>
Function bound_member(Cell& /*cell*/, Result (*static_member)(Parameters...)) {
  return static_member;
}

template <class Hook, class... Arguments>
std::optional<Value> replacement_from(Hook& hook, const Arguments&... arguments) {
  if constexpr (std::is_void_v<decltype(hook(arguments...))>) {
    hook(arguments...);
    return std::nullopt;
  } else {
    return hook(arguments...);
  }
}

}  // namespace detail
}  // namespace engine
