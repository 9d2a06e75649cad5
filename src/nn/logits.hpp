#pragma once

#include "engine/nn/losses.hpp"
#include "trace/tape.hpp"

namespace engine::detail {

/// One call of a network, which sees whether a sigmoid or a softmax gave its first output.
class Prediction {
 public:
  Prediction(nn::Cell& network, const Values& inputs);

  const Value& outputs() const { return outputs_; }
  bool has_probabilities() const { return has_probabilities_; }
  /// The first output, or the logits that give it if it has probabilities. A softmax must go along
  /// `class_axis`, if that is given.
  Tensor logits(nn::LogitKind kind, std::optional<std::int64_t> class_axis = {}) const;

 private:
  template <class Nodes>
  void look_behind(ValueId output, const Ir& ir, const Nodes& nodes);
  Tensor tensor(ValueId value) const;

  Value outputs_;
  std::shared_ptr<Tape> tape_;  // unless the call was traced
  bool has_probabilities_ = false;
  /// The activation, and the nodes that move its result to the output. Empty if control flow lies between.
  std::vector<Node> tail_;
};

/// Throws unless there is one.
Tensor first_output(const Value& outputs);

}  // namespace engine::detail
