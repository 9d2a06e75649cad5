#pragma once

#include "trace/replay.hpp"

namespace engine::detail {

/// Replays a model for sizes that may be fixed where the model's were symbolic. A branch that these decide
/// leaves only its chosen arm, since the other may not fit them, or may give another rank.
class FittingReplay : public Replay {
 public:
  using Replay::Replay;
  using Replay::run;
  void run(const Node& node) override;

 private:
  void evaluate_if_of_sizes(const Node& node);

  std::unordered_map<ValueId, Tensor> of_sizes_;  // the values that follow from fixed sizes
};

}  // namespace engine::detail
