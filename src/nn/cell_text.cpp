// A cell's structure as text.
#include <ostream>

#include "core/fail.hpp"
#include "nn/cell_state.hpp"

namespace engine::nn {

using namespace detail;

namespace {

/// With commas between the thousands.
std::string element_count(const Parameters& parameters) {
  std::int64_t count = 0;
  for (const Parameter& each : parameters) count += each.count();
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

void describe_tree(const Cell& cell, const std::string& label, std::size_t depth, std::string& text) {
  const std::string id = cell.id();
  text += fmt::format("{}{}{}", std::string(2 * depth, ' '), label, id.substr(0, id.rfind('(')));
  const auto shown = [](const auto& own) { return fmt::format("{} {}", own.first, own.second.shape()); };
  if (const auto& own = state_of(cell).parameters; !own.empty())
    text += fmt::format("({})", join(own, shown));
  if (const Parameters all = cell.get_parameters(); !all.empty()) text += "  " + element_count(all);
  text += '\n';
  for (const auto& [name, child] : cell.children()) describe_tree(*child, name + ": ", depth + 1, text);
}

}  // namespace

std::string to_string(const Cell& cell) {
  std::string text;
  describe_tree(cell, {}, 0, text);
  return text + fmt::format("{} parameters, {} trainable", element_count(cell.get_parameters()),
                            element_count(cell.trainable_params()));
}

std::ostream& operator<<(std::ostream& stream, const Cell& cell) { return stream << to_string(cell); }

}  // namespace engine::nn
