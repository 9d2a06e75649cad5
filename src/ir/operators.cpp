#include "ir/operators.hpp"

#include <algorithm>
#include <array>

namespace engine::detail::op {
namespace {

#define ENGINE_NAME(name) #name,
constexpr std::array<std::string_view, count> names{"", ENGINE_OPERATORS(ENGINE_NAME)};
#undef ENGINE_NAME

}  // namespace

std::string_view name(Id id) { return id == switch_ ? "switch" : names.at(id); }

Id named(std::string_view text) {
  for (std::uint16_t id = hosts + 1; id < count; ++id) {
    if (name(Id{id}) == text) return Id{id};
  }
  return hosts;
}

}  // namespace engine::detail::op
