/// @file
/// Indexing with `[]`, by PyTorch's rules, and changing a tensor in place. Numbers and slices give a view;
/// index tensors and masks give a copy. A change is seen through every handle of the tensor, and gradients
/// follow it.
#pragma once

#include <optional>
#include <variant>

#include "engine/ops/tensor_like.hpp"

namespace engine {

/// Python's `start:stop:step`, where `{}` leaves an end open. `Slice()` is the whole axis.
struct Slice {
  /// From `first` on, and before `end`. Both count from the end of the axis if negative.
  explicit Slice(std::optional<Dim> first = {}, std::optional<Dim> end = {}, std::int64_t stride = 1)
      : start(std::move(first)), stop(std::move(end)), step(stride) {}

  std::optional<Dim> start;
  std::optional<Dim> stop;
  std::int64_t step;
};

/// The type of `ellipsis` and `new_axis`.
enum class IndexMark : std::uint8_t { ellipsis, new_axis };
/// Python's `...`: all of each axis that no other index names.
inline constexpr IndexMark ellipsis = IndexMark::ellipsis;
/// Python's `None`: inserts an axis of size 1.
inline constexpr IndexMark new_axis = IndexMark::new_axis;

/// One index between the brackets.
class TensorIndex {
 public:
  /// One position, which counts from the end if negative. The result does not have the axis.
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  TensorIndex(T position) : content(Dim(position)) {}
  /// One position that may be symbolic.
  TensorIndex(const Dim& position) : content(position) {}
  /// A range of positions.
  TensorIndex(const Slice& slice) : content(slice) {}
  /// `ellipsis` or `new_axis`.
  TensorIndex(IndexMark mark) : content(mark) {}
  /// Integer positions, or a bool mask over as many axes as it has. Several such tensors broadcast together.
  TensorIndex(const Tensor& positions) : content(positions) {}

  std::variant<Dim, Slice, IndexMark, Tensor> content;
};

/// What `x[...]` returns: a Tensor that also takes an assignment to that part of x, as in `x[mask] = 0`.
/// Once it has a name it is a plain handle.
class Subscript : public Tensor {
 public:
  /// A plain handle.
  Subscript(Tensor tensor = {}) : Tensor(std::move(tensor)) {}
  Subscript(const Subscript&) = default;
  Subscript& operator=(const Subscript&) & = default;
  ~Subscript() = default;

  /// Writes `value` into the indexed tensor, cast and broadcast to this part of it.
  void operator=(const Located<TensorLike>& value) &&;
  ///@{
  /// @brief Updates this part of the indexed tensor. A position that is named twice is updated once.
  void operator+=(const Located<TensorLike>& value) &&;
  void operator-=(const Located<TensorLike>& value) &&;
  void operator*=(const Located<TensorLike>& value) &&;
  void operator/=(const Located<TensorLike>& value) &&;
  ///@}

 private:
  friend class Tensor;
  struct Source;

  Subscript(const Tensor& whole, std::span<const TensorIndex> indices);
  void write(const TensorLike& value);

  std::shared_ptr<const Source> source_;
};

///@{
/// @brief Changes x in place, which keeps its shape and dtype. On a Parameter this is an `assign`.
Tensor& operator+=(Tensor& x, const Located<TensorLike>& y);
Tensor& operator-=(Tensor& x, const Located<TensorLike>& y);
Tensor& operator*=(Tensor& x, const Located<TensorLike>& y);
Tensor& operator/=(Tensor& x, const Located<TensorLike>& y);
///@}

}  // namespace engine
