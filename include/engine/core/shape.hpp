#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include "engine/core/dim.hpp"
#include "engine/core/dtype.hpp"
#include "engine/core/small_vector.hpp"

namespace engine {

/// The most axes that a tensor can have.
inline constexpr std::size_t max_rank = 32;

/// The sizes of a tensor's axes. While tracing they may be symbolic, and after branches that disagree
/// even their number may be unknown.
class Shape : public SmallVector<Dim> {
 public:
  using SmallVector::SmallVector;
  Shape() = default;
  /// From numbers and symbols, as in `{"batch", 3}`.
  Shape(std::initializer_list<Dim> dims);
  /// From sizes that are all numbers.
  Shape(const Ints& sizes);
  /// Write `Shape{Dim(n)}` for one axis, or `Shape(n, 0)` for so many. In a template, Clang 16 would take
  /// `Shape{n}` for the latter.
  explicit Shape(std::integral auto n) = delete;
  // Out of line, since inlining them everywhere slows compiling down.
  Shape(const Shape& other);
  Shape(Shape&& other) noexcept;
  Shape& operator=(const Shape& other);
  Shape& operator=(Shape&& other) noexcept;
  ~Shape();
  /// A shape whose number of axes is known only when the graph runs.
  static Shape unranked();

  /// Whether the number of axes is known.
  bool has_rank() const { return has_rank_; }
  /// The number of axes. Throws ValueError if that is known only at run time.
  std::size_t rank() const;
  /// Whether the rank is known and every size is a number.
  bool is_static() const;
  /// The sizes as numbers. Throws if one is symbolic.
  Ints sizes() const;
  /// The number of elements.
  Dim count() const;
  /// The position of `axis`, which counts from the end if negative. Throws ValueError if it is out of range.
  std::size_t axis(std::int64_t axis) const;

  /// This shape with each symbol that `bindings` has replaced by its value.
  Shape substitute(const Bindings& bindings) const;

  /// Equality of expressions: shapes with different symbols may still be equal at run time.
  friend bool operator==(const Shape& a, const Shape& b) {
    return a.has_rank_ == b.has_rank_ &&
           static_cast<const SmallVector&>(a) == static_cast<const SmallVector&>(b);
  }

 private:
  bool has_rank_ = true;
};

/// The shape to which `a` and `b` broadcast, by NumPy's rules. Throws if they cannot.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// A dtype and a shape: all that is known of a tensor while tracing.
struct TensorType {
  DType dtype = DType::float32;
  Shape shape;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// The shape as text, such as "[batch, 3]".
std::string to_string(const Shape& shape);
/// The type as text, such as "float32[batch, 3]".
std::string to_string(const TensorType& type);

}  // namespace engine
