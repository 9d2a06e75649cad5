// A bounded size lets one plan serve every length of a growing state, and every count of the rows that a
// `switch_layer` routes. Memory and strides are laid out for the bound, and kernels read the size of each
// run.
#pragma once

#include "engine/graph/execution.hpp"
#include "ir/ir.hpp"

namespace engine::detail {

/// A size as a function of the values of some symbols. Calling it allocates nothing.
using SizeFormula = std::function<std::int64_t(const std::int64_t* values)>;
SizeFormula formula_for(const Dim& size, const Strings& symbols);

/// The symbols of the graph's `measure` nodes, if it routes rows and one plan can serve all their values.
/// That takes a bound for each size in which they occur, as in `min(symbol, rows)`.
Strings bounded_measures(const Ir& ir);

/// For a device: runs both arms of the branches around routed functions, where that changes no result.
void inline_routed_branches(Ir& ir);

/// The sizes of one plan that differ from run to run. The first ones are the symbols themselves.
class BoundedSizes {
 public:
  BoundedSizes() = default;
  /// The `given` symbols have values when a run starts, and the run finds the `measured` ones. `fixed` has
  /// the values of all others.
  BoundedSizes(Strings given, const Strings& measured, Bindings fixed);

  bool empty() const { return symbols_.empty(); }
  std::size_t given() const { return given_; }
  bool is_bounded(const Dim& size) const;
  bool is_in(const Attributes& attributes) const;
  /// The numbers of the symbols in the types and attributes of the node, and of those within it.
  std::set<std::size_t> symbols_of(const Ir& ir, const Node& node) const;
  /// Whether a view that is laid out for the bounds is right for every size.
  bool keeps_view(const Ir& ir, const Node& view) const;

  /// These number the sizes. They throw ValueError for one that need not be largest at the bounds.
  std::size_t index_of(const Dim& size);
  std::vector<BoundedAxis> axes_of(const Shape& shape);

  /// The numbers of the symbols in a size.
  std::set<std::size_t> symbols_of(std::size_t index) const;
  /// Computes it by operators, from the values of those symbols.
  Tensor computed(std::size_t index, const Tensors& values) const;

  /// Fills `sizes` for these values of the given symbols.
  void evaluate(std::span<const std::int64_t> values, std::vector<std::int64_t>& sizes) const;
  /// Updates them for a measured one.
  void set(std::size_t symbol, std::int64_t value, std::vector<std::int64_t>& sizes) const;

  /// For a call that no backend takes with bounded sizes. It runs as an eager one, on views of its operands,
  /// which are on `device`.
  Kernel kernel_for(const Ir& ir, const Node& node, std::vector<Operand> inputs, std::vector<Operand> outputs,
                    Device device, const ExecutionOptions& options);

 private:
  std::set<std::size_t> numbers_of(const std::set<std::string>& symbols) const;

  Strings symbols_;
  std::size_t given_ = 0;
  Bindings fixed_;
  std::map<std::string, std::size_t> indices_;  // by the size's text
  std::vector<Dim> sizes_;
  std::vector<SizeFormula> formulas_;
  std::vector<std::vector<std::size_t>> dependents_;  // by symbol
};

}  // namespace engine::detail
