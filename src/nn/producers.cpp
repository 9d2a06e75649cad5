#include "nn/producers.hpp"

#include "ir/control_ops.hpp"

namespace engine::detail {

const Node* Producers::of(ValueId value) const {
  const auto found = nodes_.find(value);
  return found == nodes_.end() ? nullptr : found->second;
}

std::vector<const Block*> Producers::blocks_of(const Node& node) const {
  std::vector<const Block*> blocks;
  for (const Block& block : node.blocks) blocks.push_back(&block);
  if (node.is(op::call)) {
    for (const std::int64_t body : node.attributes.get(attr::bodies))
      blocks.push_back(&ir_.bodies[body].block);
  }
  return blocks;
}

void Producers::add(const Node& node) {
  for (const ValueId output : node.outputs) nodes_[output] = &node;
  for (const Block* block : blocks_of(node)) {
    for (const Node& inner : block->nodes) add(inner);
  }
}

}  // namespace engine::detail
