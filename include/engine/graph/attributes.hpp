#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "engine/core/shape.hpp"

namespace engine {

/// A list of texts, as an Attribute can hold.
using Strings = std::vector<std::string>;

/// The value of one non-tensor argument of an operator. A Dim or Shape may be symbolic; kernels see it with
/// every symbol replaced.
using Attribute = std::variant<bool, std::int64_t, double, std::string, DType, Ints, Dim, Shape, Strings>;

/// An attribute's name together with its type, so that the compiler checks both.
template <class T>
struct AttributeKey {
  std::string_view name;

  /// The attribute with this value, for a list of Attributes.
  std::pair<std::string, Attribute> operator()(T value) const {
    return {std::string(name), std::move(value)};
  }
};

/// The named, non-tensor arguments of one operator call.
class Attributes {
 public:
  /// An attribute's name and value.
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  /// From pairs of a name and a value, as in `{{"keep_dims", true}}`.
  Attributes(std::initializer_list<Entry> entries);
  // Out of line, as Shape's are.
  Attributes(const Attributes& other);
  Attributes(Attributes&& other) noexcept = default;
  Attributes& operator=(const Attributes& other);
  Attributes& operator=(Attributes&& other) noexcept;
  ~Attributes();

  /// The attribute with this name, or null.
  const Attribute* find(std::string_view name) const;
  /// The value with this name. Throws TypeError if it is absent or is not a T.
  template <class T>
  const T& get(std::string_view name) const {
    const T* value = std::get_if<T>(find(name));
    if (value == nullptr) throw_missing(name);
    return *value;
  }
  /// Adds an attribute, or replaces the one with this name.
  void set(std::string_view name, Attribute value);

  /// Whether an attribute has the key's name.
  template <class T>
  bool has(AttributeKey<T> key) const {
    return find(key.name) != nullptr;
  }
  /// The value for this key. Throws TypeError if it is absent or is not a T.
  template <class T>
  const T& get(AttributeKey<T> key) const {
    return get<T>(key.name);
  }
  /// Adds an attribute, or replaces the one with the key's name.
  template <class T>
  void set(AttributeKey<T> key, std::type_identity_t<T> value) {
    set(key.name, std::move(value));
  }

  /// A copy in which each Dim and Shape has the symbols of `bindings` replaced.
  Attributes substitute(const Bindings& bindings) const;
  /// Adds the names of the symbols in each Dim and Shape to `symbols`.
  void collect_symbols(std::set<std::string>& symbols) const;

  ///@{
  /// @brief The attributes as a range of Entry, in the order in which they were added.
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  ///@}

 private:
  [[noreturn]] static void throw_missing(std::string_view name);

  std::vector<Entry> entries_;
};

/// The attributes as text, such as `axis=1, keep_dims=false`. Attributes that differ have different texts.
std::string to_string(const Attributes& attributes);

}  // namespace engine
