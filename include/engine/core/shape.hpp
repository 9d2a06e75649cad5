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

inline constexpr std::size_t max_rank = 32;

/// The sizes of a tensor's axes. While tracing they may be symbolic, and after branches that disagree
/// even their number may be unknown.
class Shape : public SmallVector<Dim> {
 public:
  using SmallVector::SmallVector;
  Shape() = default;
  Shape(std::initializer_list<Dim> dims);
  Shape(const Ints& sizes);
  // Out of line, since inlining them everywhere slows compiling down.
  Shape(const Shape& other);
  Shape(Shape&& other) noexcept;
  Shape& operator=(const Shape& other);
  Shape& operator=(Shape&& other) noexcept;
  ~Shape();
  static Shape unranked();

  bool has_rank() const { return has_rank_; }
  /// Throws if the rank is known only at run time.
  std::size_t rank() const;
  bool is_static() const;
  /// The sizes as numbers. Throws if one is symbolic.
  Ints sizes() const;
  /// The number of elements.
  Dim count() const;
  /// The position of `axis`, which counts from the end if negative.
  std::size_t axis(std::int64_t axis) const;

  Shape substitute(const Bindings& bindings) const;

  friend bool operator==(const Shape& a, const Shape& b) {
    return a.has_rank_ == b.has_rank_ &&
           static_cast<const SmallVector&>(a) == static_cast<const SmallVector&>(b);
  }

 private:
  bool has_rank_ = true;
};

/// NumPy broadcasting.
Shape broadcast_shapes(const Shape& a, const Shape& b);

struct TensorType {
  DType dtype = DType::float32;
  Shape shape;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// "[batch, 3]"
std::string to_string(const Shape& shape);
/// "float32[batch, 3]"
std::string to_string(const TensorType& type);

}  // namespace engine
