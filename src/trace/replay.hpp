#pragma once

#include "trace/gradient_region.hpp"

namespace engine::detail {

/// Makes the calls of a graph without function values again, so that they run at once, land on a tape or are
/// recorded, as the mode says. A value that it has not met stands for itself in the graph being recorded.
class Replay {
 public:
  /// `ir` need not own the graph if no tape will keep one of its custom gradients.
  explicit Replay(std::shared_ptr<const Ir> ir) : ir_(std::move(ir)) {}
  explicit Replay(const Ir& ir) : ir_(std::shared_ptr<void>(), &ir) {}
  Replay(const Replay&) = default;
  Replay& operator=(const Replay&) = delete;
  virtual ~Replay() = default;

  /// Uses this tensor in place of a value, such as a weight.
  void bind(ValueId value, const Tensor& tensor) { tensors_[value] = tensor; }
  Tensor tensor(ValueId value) const;
  Tensors tensors(const ValueIds& values) const;

  /// The whole graph, after checking the shapes of its inputs.
  Tensors run(const Tensors& inputs);
  Tensors run(const Block& block, const Tensors& arguments);
  /// Binds the node's outputs.
  virtual void run(const Node& node);

 protected:
  const Ir& ir() const { return *ir_; }
  void bind(const ValueIds& values, const Tensors& tensors);
  Attributes attributes_of(const Node& node) const { return node.attributes.substitute(sizes_); }
  void learn_sizes(const Node& node, const Tensors& results);
  /// One that knows only the sizes, and the values from outside that these nodes use.
  Replay for_nodes(std::span<const Node> nodes) const;

  void enter(const Node& node, const Tensors& inputs);
  void leave(const Node& node, const Tensors& outputs, const TensorsFunction& backward);

 private:
  Tensors results_of(const Node& node);
  Tensors run_loop(const Node& node);

  std::shared_ptr<const Ir> ir_;
  std::unordered_map<ValueId, Tensor> tensors_;
  std::unordered_map<ValueId, GradientRegion> regions_;  // by token
  Bindings sizes_;
  bool copies_reads_ = false;
};

}  // namespace engine::detail
