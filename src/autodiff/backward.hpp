#pragma once

#include <unordered_set>

#include "autodiff/gradient_sum.hpp"
#include "trace/tape.hpp"

namespace engine::detail {

/// Reverse-mode differentiation: walks nodes backwards and calls each one's gradient rule, whose operators
/// run at once or are recorded, as the mode says. The nodes are a tape's, or those of the graph being
/// rewritten.
class Backward {
 public:
  using Nodes = std::vector<Node*>;

  Backward(Tape& tape, const ValueIds& roots);
  /// With `reports_use`, a variable that only branches read gets a gradient that may be missing.
  Backward(const Ir& ir, Nodes nodes, const ValueIds& roots, bool reports_use);

  void seed(ValueId value, const Tensor& gradient);
  void run() { run(nodes_); }
  /// Nothing if no seed depends on this root.
  std::optional<Contribution> gradient(ValueId root);
  Tensor gradient_or_zeros(ValueId root);

 private:
  using Sums = std::map<ValueId, GradientSum>;

  struct CustomGradient {
    const Node* leave;
    Tensors output_gradients;
  };

  template <class Container>
  static Nodes pointers_to(Container& nodes) {
    Nodes pointers;
    for (Node& node : nodes) pointers.push_back(&node);
    return pointers;
  }

  bool is_active(ValueId value) const { return value < active_.size() && active_[value]; }
  Tensor primal(ValueId value) const;
  Tensors primals(std::span<const ValueId> values) const;
  GradientSum& sum_for(ValueId value) { return sums_.try_emplace(value, gradient_type(value)).first->second; }
  /// The value's own type, but float32 for a quantiser's levels.
  TensorType gradient_type(ValueId value) const;
  /// The finished gradient of a value, which is then forgotten; zeros if it has none.
  Tensor take(ValueId value);
  Tensors take_all(std::span<const ValueId> values);

  void run(const Nodes& nodes);
  void through(Node& node);
  void through_operator(const Node& node);
  void through_leave(const Node& node);
  void through_enter(const Node& node);
  /// Makes `primal` give new copies of these nodes' results, except for those `kept`.
  void recompute(std::span<Node* const> nodes, const ValueIds& kept);

  // In backward_control.cpp. These give the forward nodes more results: the values that the gradient needs.
  void through_branch(Node& node);
  void through_loop(Node& node);
  /// The gradients of what the block takes or reads from outside, given those of its results.
  Sums through_block(Block& block, const Tensors& seeds);
  bool may_be_missing(ValueId value) const { return weights_.contains(value); }

  const Ir& ir_;
  Nodes nodes_;
  Tape* tape_ = nullptr;
  std::vector<bool> active_;
  std::unordered_set<ValueId> weights_;  // with `reports_use`: the variables and their reads
  Sums sums_;
  std::unordered_map<ValueId, Tensor> recomputed_;
  std::unordered_set<ValueId> recomputing_;              // the tokens of the regions around the node at hand
  std::unordered_map<ValueId, CustomGradient> customs_;  // by token
};

/// The gradients of a call whose operator has a decomposition but no rule, from one node that is decomposed
/// when its shapes are known.
Tensors gradient_by_parts(const Op& op, const GradientCall& call);

}  // namespace engine::detail
