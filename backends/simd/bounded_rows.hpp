// Kernels for a number of rows that differs from run to run, such as those that a `switch_layer` routes.
#pragma once

#include <optional>

#include "engine/graph/kernel.hpp"
#include "simd/isa/microkernels.hpp"

namespace engine::simd {

/// Turns a count at the bound into that of a run. By default it changes nothing.
class BoundedRows {
 public:
  BoundedRows() = default;
  /// For an operand whose only bounded axis is this one.
  static std::optional<BoundedRows> along(const Operand& operand, std::size_t axis) {
    if (operand.bounded.size() != 1 || operand.bounded[0].axis != axis) return std::nullopt;
    return BoundedRows(operand.bounded[0].size_index, operand.sizes[axis]);
  }
  /// For a request that goes row by row: each operand has the output's bounded first axis, or broadcasts
  /// along it. The inputs before `first_input` are left out.
  static std::optional<BoundedRows> of_all(const KernelRequest& request, std::size_t first_input = 0);

  explicit operator bool() const { return bound_ > 0; }
  /// `all` is a multiple of the bound.
  Index operator()(const KernelArgs& args, Index all) const {
    return bound_ > 0 ? all / bound_ * std::max<Index>(args.sizes[size_index_], 0) : all;
  }
  friend bool operator==(const BoundedRows&, const BoundedRows&) = default;

 private:
  BoundedRows(std::size_t size_index, Index bound) : size_index_(size_index), bound_(bound) {}

  std::size_t size_index_ = 0;
  Index bound_ = 0;
};

}  // namespace engine::simd
