#pragma once

#include "engine/nn/cell.hpp"
#include "engine/ops/precision.hpp"

namespace engine {
namespace detail {

nn::Cell& numbered_child(const nn::Cell& parent, std::int64_t index);

/// Children named "0", "1" and so on.
template <class Derived>
class NumberedCells : public nn::CellOf<Derived> {
 public:
  NumberedCells() = default;
  /// See Held for who owns each.
  template <class... Cells>
    requires(std::constructible_from<Held<nn::Cell>, Cells> && ...) &&
            (sizeof...(Cells) > 1 || (!std::same_as<std::remove_cvref_t<Cells>, Derived> && ...))
  explicit NumberedCells(Cells&&... cells) {
    (append(std::forward<Cells>(cells)), ...);
  }

  void append(const Held<nn::Cell>& cell) { this->child(std::to_string(size()), cell); }
  std::size_t size() const { return this->children().size(); }
  /// Counts from the end if negative.
  nn::Cell& operator[](std::int64_t index) const { return numbered_child(*this, index); }
};

}  // namespace detail

namespace nn {

/// Calls its cells one after another, as in `SequentialCell(Dense(4, 8), ReLU())`. Its children are named
/// "0", "1" and so on, and it has `append(cell)`, `size()` and `[index]`. See Held for who owns each cell.
class SequentialCell : public detail::NumberedCells<SequentialCell> {
 public:
  using NumberedCells::NumberedCells;
  /// Gives the first cell all the inputs, and each other the previous result. A tuple is one argument, except
  /// that a cell which needs several gets its items. Returns the last result.
  Value construct(const Values& inputs) const;

  /// `net(x)` is a Tensor. For a last cell that returns a tuple, call `net.invoke({x})`.
  static constexpr bool is_called_for_a_tensor = true;
};

/// Holds cells for its parent to call, in turn or through `switch_layer`. It is built as a SequentialCell is,
/// and has the same `append(cell)`, `size()` and `[index]`.
class CellList : public detail::NumberedCells<CellList> {
 public:
  using NumberedCells::NumberedCells;
  using NumberedCells::operator[];

  /// The cell that an integer tensor chooses in each run, or for each row: `switch_layer(index, *this)`.
  Function operator[](const Tensor& index) const;
  /// The cells as functions, for `switch_layer` or `vmap`. They do not keep the cells alive.
  operator std::vector<Function>() const;
};

/// A cell without parameters, from any function.
class Lambda : public CellOf<Lambda> {
 public:
  /// Wraps a function, so that it can stand in a SequentialCell or wherever else a cell is needed.
  explicit Lambda(Function function) : function_(std::move(function)) {}
  /// Calls the function with the inputs.
  Value construct(const Values& inputs) const { return function_.invoke(inputs); }

 private:
  Function function_;
};

/// Calls a network under a PrecisionScope, and returns its half floats as float32.
class MixedPrecision : public CellOf<MixedPrecision> {
 public:
  /// Wraps `network`, whose parameters keep their names and dtype. `dtype` must be float16 or bfloat16.
  MixedPrecision(const Held<Cell>& network, Amp level, DType dtype = DType::float16);
  /// The network's outputs, computed in mixed precision.
  Value construct(const Values& inputs) const;

 private:
  Cell& network_;
  Amp level_;
  DType dtype_;
};

}  // namespace nn
}  // namespace engine
