#include "engine/graph/attributes.hpp"

#include "core/fail.hpp"
#include "ir/ir_text.hpp"

namespace engine {

using namespace detail;

Attributes::Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}
Attributes::Attributes(const Attributes& other) = default;
Attributes& Attributes::operator=(const Attributes& other) = default;
Attributes& Attributes::operator=(Attributes&& other) noexcept = default;
Attributes::~Attributes() = default;

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

void Attributes::set(std::string_view name, Attribute value) {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  if (found == entries_.end()) {
    entries_.emplace_back(name, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

Attributes Attributes::substitute(const Bindings& bindings) const {
  Attributes result = *this;
  for (auto& [name, value] : result.entries_) {
    if (auto* dim = std::get_if<Dim>(&value)) *dim = dim->substitute(bindings);
    if (auto* shape = std::get_if<Shape>(&value)) *shape = shape->substitute(bindings);
  }
  return result;
}

void Attributes::collect_symbols(std::set<std::string>& symbols) const {
  for (const auto& [name, value] : entries_) {
    if (const auto* dim = std::get_if<Dim>(&value)) dim->collect_symbols(symbols);
    if (const auto* shape = std::get_if<Shape>(&value)) {
      for (const Dim& dim : *shape) dim.collect_symbols(symbols);
    }
  }
}

void Attributes::throw_missing(std::string_view name) {
  fail<TypeError>("there is no attribute '{}' of the requested kind", name);
}

std::string to_string(const Attributes& attributes) {
  const auto text_of = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      return quote(value);
    } else if constexpr (std::is_same_v<T, Strings>) {
      return fmt::format("[{}]", join(value, quote));
    } else {
      return fmt::format("{}", value);
    }
  };
  return join(attributes, [&](const auto& entry) {
    return fmt::format("{}={}", entry.first, std::visit(text_of, entry.second));
  });
}

}  // namespace engine
