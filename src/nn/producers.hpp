#pragma once

#include "ir/ir.hpp"

namespace engine::detail {

/// Leads back from a value to what computed it, in a trace that is still open or on a tape. It refers to the
/// nodes, so nothing may be recorded while it is in use.
class Producers {
 public:
  template <class Nodes>
  Producers(const Ir& ir, const Nodes& nodes) : ir_(ir) {
    for (const Node& node : nodes) add(node);
  }

  /// Null for a constant, a block's parameter, or a value from around the nodes.
  const Node* of(ValueId value) const;
  /// The blocks that the node runs, a call's bodies included.
  std::vector<const Block*> blocks_of(const Node& node) const;

 private:
  void add(const Node& node);

  const Ir& ir_;
  std::unordered_map<ValueId, const Node*> nodes_;
};

}  // namespace engine::detail
