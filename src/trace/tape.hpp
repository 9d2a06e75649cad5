#pragma once

#include <unordered_map>

#include "core/tensor_detail.hpp"
#include "ir/stacks.hpp"
#include "trace/recorder.hpp"

namespace engine::detail {

/// Notes the calls that depend on some watched tensors, while those calls run as usual. The result is a graph
/// without control flow in which every value is a constant, so it is differentiated as a traced one is.
class Tape {
 public:
  /// From now until its end it also follows this thread's writes to tensors.
  static std::shared_ptr<Tape> make();
  /// Whether this thread has any.
  static bool any_lives();
  /// Lets each keep what it needs of that memory. `source` is undefined if a compiled graph does the writing.
  static void before_overwriting(const Tensor& target, const Tensor& source);

  const Ir& ir() const { return ir_; }
  std::deque<Node>& nodes() { return nodes_; }

  ValueId watch(const Tensor& tensor);
  void forget(const Tensor& tensor);
  /// Nothing unless the tensor depends on a watched one.
  std::optional<ValueId> find(const Tensor& tensor) const;

  /// Does nothing unless an input depends on a watched tensor, or `always`.
  void note(const Op& op, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
            const Attributes& attributes, bool always = false);

  /// The code that stands for the block of the `leave` node with this token.
  std::unordered_map<ValueId, TensorsFunction> custom_gradients;

  /// Lets go of the results since the token's `enter` that can be computed again.
  void release_since(ValueId token);

 private:
  ValueId add(const Tensor& tensor, bool is_tracked);
  void hold(ValueId value, const Tensor& tensor, bool is_tracked);

  Ir ir_;  // only its values
  std::deque<Node> nodes_;
  std::unordered_map<TensorIdentity, ValueId> tracked_;
  std::unordered_multimap<const void*, ValueId> by_storage_;
  /// Memory that was written to, so that only the tracked handles of it have a known gradient.
  std::set<std::weak_ptr<void>, std::owner_less<>> changed_;
  std::shared_ptr<Stacks> stacks_ = Stacks::eager();
};

/// Whether a quantiser's levels, or sums of their products, can have this dtype.
bool can_be_levels(DType dtype);

/// Whether an output's gradient can be other than zero. Stacks count (see stacks.hpp), and so do the levels
/// that `quantize` gives, while operators only move, select or multiply them.
bool carries_gradient(const Op& op, DType input, DType output);

/// Whether running the node again gives the same results, and does nothing else.
bool can_recompute(const Node& node);

}  // namespace engine::detail
