// Lets the kernels that compute the parts of a concatenation write them into its result.
#pragma once

#include "ir/ir.hpp"
#include "runtime/plan_builder.hpp"

namespace engine::detail {

class ConcatTargets {
 public:
  ConcatTargets(const Ir& ir, const Bindings& sizes, PlanBuilder& builder)
      : ir_(ir), sizes_(sizes), builder_(builder) {}

  /// Finds the concatenations among the nodes of a block.
  void survey(std::span<const Node> nodes, const ValueIds& results);
  /// Tells a kernel's output what it may become part of.
  void offer(ValueId value, Operand& output) const;
  /// Memory for that output, with the strides that its kernel chose.
  Placed place(ValueId value, const TensorType& type, Device device, const Ints& strides);
  /// Copies the remaining parts, and gives the result. Nothing if no part is in its place.
  std::optional<Placed> finish(const Node& concat, const PlacedValues& parts, const TensorType& type);

 private:
  struct Part {
    ValueId whole;
    TensorType whole_type;
    std::size_t axis;
    std::int64_t start;
    Shape shape;
    bool is_read_often = false;
    bool holds_parts = false;  // it is a concatenation along the same axis
  };

  const Ir& ir_;
  const Bindings& sizes_;
  PlanBuilder& builder_;
  std::unordered_map<ValueId, Part> parts_;
  std::unordered_map<ValueId, Placed> wholes_;
};

}  // namespace engine::detail
