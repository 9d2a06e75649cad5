// A bounded size lets one plan serve every length of a growing state. Memory and strides are laid out for
// the bound, and kernels read the size of each run.
#pragma once

#include "engine/graph/execution.hpp"
#include "ir/ir.hpp"

namespace engine::detail {

/// A size as a function of the values of some symbols. Calling it allocates nothing.
using SizeFormula = std::function<std::int64_t(const std::int64_t* values)>;
SizeFormula formula_for(const Dim& size, const Strings& symbols);

/// The sizes of one plan that differ from run to run. The first ones are the symbols themselves.
class BoundedSizes {
 public:
  BoundedSizes() = default;
  /// `fixed` has the values of all other symbols.
  BoundedSizes(Strings symbols, Bindings fixed);

  bool empty() const { return symbols_.empty(); }
  bool is_bounded(const Dim& size) const;
  /// Whether a type or an attribute of the node, or of one within it, has such a size.
  bool concerns(const Ir& ir, const Node& node) const;
  /// Whether a view that is laid out for the bounds is right for every size.
  bool keeps_view(const Ir& ir, const Node& view) const;

  /// These number the sizes. They throw ValueError for one that need not be largest at the bounds.
  std::size_t index_of(const Dim& size);
  std::vector<BoundedAxis> axes_of(const Shape& shape);

  /// Fills `sizes` for these values of the symbols.
  void evaluate(std::span<const std::int64_t> values, std::vector<std::int64_t>& sizes) const;

  /// For a call that no backend takes with bounded sizes. It runs as an eager one, on views of its operands.
  Kernel kernel_for(const Node& node, std::vector<Operand> inputs, std::vector<Operand> outputs,
                    const ExecutionOptions& options);

 private:
  Strings symbols_;
  Bindings fixed_;
  std::vector<Dim> sizes_;
  std::vector<SizeFormula> formulas_;
};

}  // namespace engine::detail
