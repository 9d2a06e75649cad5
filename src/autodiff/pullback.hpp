#pragma once

#include "engine/ops/parameter.hpp"
#include "trace/gradient_region.hpp"
#include "trace/tape.hpp"

namespace engine::detail {

/// One run of a function, after which its gradients can be taken any number of times. Eagerly it keeps a
/// tape. While tracing it only marks where the function began, and each call records a `gradient` node.
class Pullback {
 public:
  struct Gradients {
    Tensors inputs;
    Tensors weights;
    /// Per weight, a bool scalar: whether anything that ran depends on it. Where not, its gradient holds
    /// nothing.
    Tensors used;
  };

  /// Calls `forward` with stand-ins for the inputs; it returns what is to be differentiated. Tensors that are
  /// not floating take no part, and their gradients are zeros.
  Pullback(const Tensors& inputs, Parameters weights, const TensorsFunction& forward);

  const std::vector<TensorType>& output_types() const { return output_types_; }

  /// One seed per output; an undefined one is zero. Without `reports_use`, `used` is empty and every gradient
  /// holds its value.
  Gradients operator()(const Tensors& seeds, bool reports_use = false) const;

 private:
  using Seeds = std::vector<std::pair<ValueId, Tensor>>;

  /// The gradients of the floating inputs and of the watched weights, and then the weights' flags.
  Tensors from_tape(const Seeds& seeds, bool reports_use) const;
  Tensors from_node(const Seeds& seeds, bool reports_use) const;

  std::vector<TensorType> input_types_;
  std::vector<TensorType> output_types_;
  Parameters weights_;
  std::vector<bool> is_watched_;  // per weight
  std::shared_ptr<Tape> tape_;
  Tensor token_;
  ValueIds roots_;
  std::size_t input_roots_ = 0;
  std::vector<std::optional<ValueId>> outputs_;
};

/// The floating tensors among `all`, and `all` with those replaced.
Tensors floating_among(const Tensors& all);
Tensors with_floating(Tensors all, std::span<const Tensor> replacements);

}  // namespace engine::detail
