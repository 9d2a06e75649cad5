#include "ir/ir.hpp"

#include <unordered_set>

#include "core/fail.hpp"

namespace engine::detail {

ValueId Ir::add_value(ValueInfo value) {
  if (values.size() >= max_values)
    fail("the graph has more than {} values, with every call inlined", max_values);
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

TensorTypes Ir::types(const ValueIds& ids) const {
  TensorTypes all;
  for (const ValueId id : ids) all.push_back(type(id));
  return all;
}

ValueIds free_values(const Ir& ir, std::span<const Node> nodes) {
  std::unordered_set<ValueId> seen;
  const auto note_definitions = [&](const Node& node) {
    seen.insert(node.outputs.begin(), node.outputs.end());
    for (const Block& block : node.blocks) seen.insert(block.parameters.begin(), block.parameters.end());
  };
  ValueIds free;
  for (const Node& node : nodes) {
    note_definitions(node);
    for (const Block& block : node.blocks) for_each_node(block, note_definitions);
    for_each_use(node, [&](ValueId value) {
      if (!ir.values[value].is_literal() && seen.insert(value).second) free.push_back(value);
    });
  }
  return free;
}

std::set<std::string> symbols_in_attributes(std::span<const Node> nodes) {
  std::set<std::string> symbols;
  const auto collect = [&](const Node& node) { node.attributes.collect_symbols(symbols); };
  for (const Node& node : nodes) {
    collect(node);
    for (const Block& block : node.blocks) for_each_node(block, collect);
  }
  return symbols;
}

void replace_uses(Block& block, const std::unordered_map<ValueId, ValueId>& replacements) {
  const auto replace = [&](ValueIds& values) {
    for (ValueId& value : values) {
      if (const auto found = replacements.find(value); found != replacements.end()) value = found->second;
    }
  };
  for (Node& node : block.nodes) {
    replace(node.inputs);
    for (Block& nested : node.blocks) replace_uses(nested, replacements);
  }
  replace(block.results);
}

bool has_operator(const Ir& ir, op::Id id) {
  bool is_found = false;
  for_each_node(ir.main, [&](const Node& node) { is_found = is_found || node.is(id); });
  return is_found;
}

bool has_effect(const Node& node) {
  return node.op->has_effect || std::ranges::any_of(node.blocks, [](const Block& block) {
           return std::ranges::any_of(block.nodes, [](const Node& nested) { return has_effect(nested); });
         });
}

std::string node_label(const Ir& ir, const Node& node) {
  for (const ValueId output : node.outputs) {
    if (!ir.values[output].name.empty()) return fmt::format("node '{}'", ir.values[output].name);
  }
  return {};
}

std::string describe_node(const Ir& ir, const Node& node) {
  const std::string label = node_label(ir, node);
  return fmt::format("{}{}{}{}", label, label.empty() ? "" : ": ",
                     describe_call(*node.op, ir.types(node.inputs)),
                     node.origin ? " (" + *node.origin + ")" : "");
}

}  // namespace engine::detail
