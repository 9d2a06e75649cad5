#include "engine/core/shape.hpp"

#include "core/fail.hpp"

namespace engine {

using namespace detail;

Shape::Shape(std::initializer_list<Dim> dims) : SmallVector(dims) {}
Shape::Shape(const Ints& sizes) : SmallVector(sizes.begin(), sizes.end()) {}
Shape::Shape(const Shape& other) = default;
Shape::Shape(Shape&& other) noexcept = default;
Shape& Shape::operator=(const Shape& other) = default;
Shape& Shape::operator=(Shape&& other) noexcept = default;
Shape::~Shape() = default;

Shape Shape::unranked() {
  Shape shape;
  shape.has_rank_ = false;
  return shape;
}

std::size_t Shape::rank() const {
  if (!has_rank_)
    fail("the rank is not known until the graph runs, because branches or loop steps disagree on it");
  return size();
}

bool Shape::is_static() const {
  return has_rank_ && std::all_of(begin(), end(), std::mem_fn(&Dim::is_static));
}

Ints Shape::sizes() const {
  Ints sizes(rank());
  for (std::size_t i = 0; i < size(); ++i) sizes[i] = (*this)[i].value();
  return sizes;
}

Dim Shape::count() const {
  Dim count = 1;
  for (std::size_t i = 0; i < rank(); ++i) count = count * (*this)[i];
  return count;
}

std::size_t Shape::axis(std::int64_t axis) const {
  const auto axes = static_cast<std::int64_t>(rank());
  if (axis < -axes || axis >= axes) fail("axis {} is out of range for shape {}", axis, *this);
  return static_cast<std::size_t>(axis < 0 ? axis + axes : axis);
}

Shape Shape::substitute(const Bindings& bindings) const {
  Shape shape = *this;
  for (Dim& dim : shape) dim = dim.substitute(bindings);
  return shape;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return Shape::unranked();
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  const std::size_t lead = a.size() - b.size();
  for (std::size_t i = 0; i < b.size(); ++i) shape[lead + i] = broadcast(a[lead + i], b[i]);
  return shape;
}

// Without formatting, since each step of each new plan describes its inputs.
std::string to_string(const Shape& shape) {
  if (!shape.has_rank()) return "[...]";
  std::string text = "[";
  for (const Dim& size : shape) text.append(text.size() > 1 ? ", " : "").append(to_string(size));
  return text += ']';
}

std::string to_string(const TensorType& type) {
  return to_string(type.shape).insert(0, to_string(type.dtype));
}

}  // namespace engine
