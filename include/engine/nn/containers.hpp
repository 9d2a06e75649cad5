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

/// Calls its cells one after another. The first gets all the arguments, and each other the previous result.
class SequentialCell : public detail::NumberedCells<SequentialCell> {
 public:
  using NumberedCells::NumberedCells;
  Tensor construct(const Values& inputs) const;
};

/// Holds cells for its parent to call, in turn or through `switch_layer`.
class CellList : public detail::NumberedCells<CellList> {
 public:
  using NumberedCells::NumberedCells;
  using NumberedCells::operator[];

  /// `switch_layer(index, *this)`
  Function operator[](const Tensor& index) const;
  /// The functions refer to the cells, as a Held does.
  operator std::vector<Function>() const;
};

/// A cell without parameters, from any function.
class Lambda : public CellOf<Lambda> {
 public:
  explicit Lambda(Function function) : function_(std::move(function)) {}
  Value construct(const Values& inputs) const { return function_.invoke(inputs); }

 private:
  Function function_;
};

/// Calls a network under a PrecisionScope, and returns its half floats as float32.
class MixedPrecision : public CellOf<MixedPrecision> {
 public:
  MixedPrecision(const Held<Cell>& network, Amp level, DType dtype = DType::float16);
  Value construct(const Values& inputs) const;

 private:
  Cell& network_;
  Amp level_;
  DType dtype_;
};

}  // namespace nn
}  // namespace engine
