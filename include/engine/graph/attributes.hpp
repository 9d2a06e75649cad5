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

using Strings = std::vector<std::string>;

/// A Dim or Shape may be symbolic; kernels see it with every symbol replaced.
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
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);
  // Out of line, as Shape's are.
  Attributes(const Attributes& other);
  Attributes(Attributes&& other) noexcept = default;
  Attributes& operator=(const Attributes& other);
  Attributes& operator=(Attributes&& other) noexcept;
  ~Attributes();

  /// Null if absent.
  const Attribute* find(std::string_view name) const;
  template <class T>
  const T& get(std::string_view name) const {
    const T* value = std::get_if<T>(find(name));
    if (value == nullptr) throw_missing(name);
    return *value;
  }
  void set(std::string_view name, Attribute value);

  template <class T>
  bool has(AttributeKey<T> key) const {
    return find(key.name) != nullptr;
  }
  template <class T>
  const T& get(AttributeKey<T> key) const {
    return get<T>(key.name);
  }
  template <class T>
  void set(AttributeKey<T> key, std::type_identity_t<T> value) {
    set(key.name, std::move(value));
  }

  Attributes substitute(const Bindings& bindings) const;
  void collect_symbols(std::set<std::string>& symbols) const;

  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  [[noreturn]] static void throw_missing(std::string_view name);

  std::vector<Entry> entries_;
};

/// `axis=1, keep_dims=false`. Attributes that differ have different texts.
std::string to_string(const Attributes& attributes);

}  // namespace engine
