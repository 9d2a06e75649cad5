#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/core/call_site.hpp"
#include "engine/core/device.hpp"
#include "engine/core/dtype.hpp"
#include "engine/core/shape.hpp"

namespace engine {

class Subscript;
class Tensor;
class TensorIndex;
/// A list of tensors, such as a graph's inputs or a model's gradients.
using Tensors = std::vector<Tensor>;

namespace detail {

struct Variable;

enum class Access : std::uint8_t {
  writable,
  read_only,  // its owner may still change it
  constant,   // a graph's; nothing changes it
};

struct TensorImpl {
  TensorType type;
  Ints strides;
  std::byte* data = nullptr;
  std::shared_ptr<void> storage;  // shared by a tensor and its views, traced ones too
  std::uint64_t recording = 0;    // nonzero for a traced tensor, which has no data
  std::uint32_t value = 0;        // its place in that recording
  bool is_view = false;
  std::shared_ptr<Variable> variable{};  // set for a Parameter
  Device device{};
  Access access = Access::writable;
};

struct TensorAccess;

}  // namespace detail

/// A shared handle to an n-dimensional array. Copying it copies no elements.
/// Inside a traced function a tensor stands for a value of the graph: it has a type but no data.
class Tensor {
 public:
  /// A handle to nothing; see `defined`.
  Tensor() = default;

  /// A new row-major tensor whose elements are not initialised.
  static Tensor empty(const Shape& shape, DType dtype = DType::float32, Device device = {});

  /// A tensor with a copy of `values`, in row-major order. Throws ValueError unless they fill the shape.
  template <Element T>
  static Tensor from(std::span<const T> values, const Shape& shape) {
    return copy_of(values.data(), values.size(), shape, dtype_of<T>);
  }
  /// A tensor with a copy of a vector's elements, in row-major order. They must fill the shape.
  template <Element T>
  static Tensor from(const std::vector<T>& values, const Shape& shape) {
    return from(std::span<const T>(values), shape);
  }
  /// A tensor of listed values, in row-major order: `Tensor::from({1.F, 2.F, 3.F, 4.F}, {2, 2})`.
  template <Element T>
  static Tensor from(std::initializer_list<T> values, const Shape& shape) {
    return from(std::span<const T>(values.begin(), values.size()), shape);
  }
  /// A vector of listed values, with their dtype: `Tensor::from({1, 2, 3})` is int32[3].
  template <Element T>
  static Tensor from(std::initializer_list<T> values) {
    return from(values, {values.size()});
  }
  /// A tensor of rank 0, with the dtype of T.
  template <Element T>
  static Tensor scalar(T value) {
    return from({value}, {});
  }

  /// A tensor over the host's memory, without a copy. The memory must outlive the tensor, unless `owner`
  /// keeps it alive. Strides count elements; none means row-major.
  static Tensor wrap(void* data, DType dtype, const Shape& shape, const Ints& strides = {},
                     std::shared_ptr<void> owner = nullptr, Device device = {});

  /// False for a default-constructed or moved-from handle, which stands for "none" in optional arguments.
  bool defined() const { return impl_ != nullptr; }
  /// Whether the tensor stands for a value of a graph being recorded, and so has no data.
  bool is_traced() const { return impl().recording != 0; }

  /// The dtype and the shape together.
  const TensorType& type() const { return impl().type; }
  /// The type of the elements.
  DType dtype() const { return type().dtype; }
  /// The sizes of the axes, which may be symbolic while tracing.
  const Shape& shape() const { return type().shape; }
  /// The number of axes; 0 for a scalar. Throws if that is known only at run time.
  std::size_t rank() const { return shape().rank(); }
  /// The size of one axis, counted from the end if negative.
  const Dim& dim(std::int64_t axis) const { return shape()[shape().axis(axis)]; }
  /// The number of elements. Throws if that is symbolic, which `shape().count()` allows.
  std::int64_t count() const { return shape().count().value(); }

  /// A part of the tensor to read or assign to, as in `x[0]` or `x[x > 0]`; see engine/ops/subscript.hpp.
  Subscript operator[](const Located<TensorIndex>& index) const;
  /// The same with an index for each of several axes: `x[{0, Slice(1, 3)}]` is Python's `x[0, 1:3]`.
  Subscript operator[](std::initializer_list<TensorIndex> indices) const;

  /// Where the elements lie. A traced tensor has no device yet, and answers the CPU.
  Device device() const { return impl().device; }
  /// This tensor if it is on that device, or traced; otherwise a row-major copy there.
  Tensor to(Device device) const;

  // The members below need data, and throw on a traced tensor.

  /// The distance between neighbours along each axis, in elements. It may be zero or negative.
  const Ints& strides() const { return concrete().strides; }
  /// The address of the first element, in its device's memory. Throws for a traced tensor.
  void* data() const { return concrete().data; }
  /// Whether the elements are in row-major order without gaps.
  bool is_contiguous() const;
  /// Whether the engine refuses to write to this tensor or its views. Do not write through `data()` either.
  bool is_read_only() const { return impl().access != detail::Access::writable; }
  /// A read-only view of the same elements.
  Tensor read_only() const;
  /// This tensor if it is row-major, otherwise a row-major copy.
  Tensor contiguous() const;
  /// A row-major copy on the same device.
  Tensor clone() const;
  /// Overwrites the elements with those of `source`: the same type, on any device, and it may overlap.
  void copy_from(const Tensor& source) const;

  /// A copy of the elements in row-major order, converted to T. Throws for a traced tensor.
  template <Element T>
  std::vector<T> to_vector() const {
    const Tensor dense = converted(dtype_of<T>);
    const T* first = static_cast<const T*>(dense.data());
    return std::vector<T>(first, first + count());
  }
  /// The only element, converted to T. Throws unless there is exactly one, and for a traced tensor.
  template <Element T>
  T item() const {
    if (!device().is_cpu()) return converted(dtype()).item<T>();
    const void* element = only_element();
    return dispatch(dtype(), [&]<class From>() { return convert<T>(*static_cast<const From*>(element)); });
  }

 private:
  friend struct detail::TensorAccess;

  static Tensor copy_of(const void* values, std::size_t count, const Shape& shape, DType dtype);
  [[noreturn]] const detail::TensorImpl& throw_no_data() const;
  const detail::TensorImpl& impl() const { return impl_ ? *impl_ : throw_no_data(); }
  const detail::TensorImpl& concrete() const { return impl().data != nullptr ? *impl_ : materialize(); }
  const detail::TensorImpl& materialize() const;
  Tensor converted(DType dtype) const;
  const void* only_element() const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

/// The tensor as text: `Tensor(shape=[2], dtype=Int32, value= [1, 2])`. Beyond 1000 elements, the middle of
/// each axis is elided.
std::string to_string(const Tensor& tensor);
/// Writes `to_string(tensor)`.
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace engine
