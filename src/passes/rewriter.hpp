#pragma once

#include <functional>
#include <optional>

#include "trace/recorder.hpp"

namespace engine::detail {

class Rewriter;

/// Looks at one node, whose inputs and blocks are already rewritten. To replace it, a rule calls ordinary
/// operators, whose nodes land in front of it and meet the rules in turn, and returns `replace(...)`.
/// False leaves the node, which the rule may have changed, to the next rule.
using Rule = std::function<bool(Rewriter&, Node&)>;

/// Offers each node to the rules once, in program order, and then removes dead code.
/// Returns whether a node was replaced.
bool rewrite(Ir& ir, const std::vector<Rule>& rules);

class Rewriter final : public Recorder {
 public:
  /// The node that computes `value`, if there is one.
  const Node* producer(ValueId value) const {
    return value < facts_.size() ? facts_[value].producer : nullptr;
  }
  const Node* producer(ValueId value, op::Id id) const;
  bool is_in_open_block(ValueId value) const;
  /// The last node with this operator among the open block's `within` latest, if there is one.
  const Node* latest(op::Id id, std::size_t within) const;
  /// Whether the node being looked at may use this result of an earlier node.
  bool is_visible(ValueId value) const { return producer(value) != nullptr; }
  /// May count uses by nodes that this sweep has replaced, but never misses one.
  std::size_t uses(ValueId value) const { return facts_[value].uses; }

  /// Whether a node before the one being looked at uses the value.
  bool is_used_earlier(ValueId value) const { return facts_[value].is_used_earlier; }
  /// Whether `a` exists before the node that computes `b` runs.
  bool precedes(ValueId a, ValueId b) const { return facts_[a].position < facts_[b].position; }

  /// The value's tensor if it is a constant.
  const Tensor* constant(ValueId value) const;
  /// Whether the value is a constant whose only element is `number`.
  bool is_number(ValueId value, double number) const;

  /// Redirects all uses of the node's outputs. Does nothing, and returns false, if the types differ.
  bool replace(const Node& node, const ValueIds& values);
  bool replace(const Node& node, const Tensor& tensor) { return replace(node, {value_of(tensor)}); }
  /// The same for results that must fit. Two expressions for one size need not be spelled alike, so they are
  /// reshaped where they differ.
  bool replace_reshaped(const Node& node, Tensors results);
  /// Moves the nodes of a block without parameters in front of the node being looked at.
  void splice(Block& block);
  /// The nodes of its block from the producer of `value` on, which a rule may give more results.
  std::vector<Node*> nodes_from(ValueId value);
  /// Moves the producer of `value` out of the open block.
  Node take_producer(ValueId value);
  /// Puts `node` where the producer of `value` stands. The rule then returns true.
  void replace_producer(ValueId value, Node node);

 private:
  friend bool rewrite(Ir& ir, const std::vector<Rule>& rules);

  struct Facts {
    Node* producer = nullptr;
    std::size_t depth = 0;
    std::size_t position = 0;
    std::size_t uses = 0;
    bool is_used_earlier = false;
    std::optional<ValueId> replacement;
  };

  Rewriter(Ir& ir, const std::vector<Rule>& rules);
  void append(Node node) override;
  void open_block(const ValueIds& parameters) override;
  Block close_block() override;
  void visit(Node node);
  void note_outputs(Node& kept, std::size_t position);
  void rewrite_block(Block& block);
  void resolve(ValueIds& values);

  const std::vector<Rule>& rules_;
  std::vector<Facts> facts_;
  std::deque<std::deque<Node>> open_;  // deques, so that producers stay where they are
  std::size_t positions_ = 0;
  bool changed_ = false;
};

}  // namespace engine::detail
