// In a loop whose state changes size, a plan would serve one step and take longer to make than to run. The
// nodes that see those sizes run as eager calls do, and the segments between them keep their plans.
#pragma once

#include <set>

#include "ir/ir.hpp"

namespace engine::detail {

/// Whether the node sees one of these symbols, and has no weight that a plan would pack.
bool is_better_unplanned(const Ir& ir, const Node& node, const std::set<std::string>& changing);

/// The scatters, and the reshapes around them, that lead from one tensor of a loop's state to its next value,
/// if nothing else reads any of these. They can all work on one copy of that tensor.
std::vector<const Node*> updates_of_state(const Block& body, std::size_t state);

/// A concatenation that may extend its own last result, at either end. It then keeps room to spare, so that
/// a step costs what it adds. Earlier results are views of the same memory, which never changes.
class GrowingTensor {
 public:
  Tensor concat(const Node& node, const Tensors& parts);

 private:
  Tensor room_;
  Tensor last_;
  std::int64_t start_ = 0;  // of `last_` in `room_`
};

}  // namespace engine::detail
