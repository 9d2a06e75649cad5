#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <span>

#include "engine/core/tensor.hpp"

namespace engine {

namespace detail {
void require_dtype(const Tensor& tensor, DType dtype);
void require_count(std::size_t count, const Shape& shape);
std::size_t contiguous_count(const Tensor& tensor);
std::int64_t element_offset(const Tensor& tensor, std::span<const std::int64_t> index);
}  // namespace detail

/// A tensor whose element type is known at compile time.
template <Element T>
class TensorOf : public Tensor {
 public:
  /// Shares the elements of `tensor`. Throws TypeError unless they are Ts.
  TensorOf(const Tensor& tensor) : Tensor(tensor) { detail::require_dtype(tensor, dtype_of<T>); }

  /// A new row-major tensor whose elements are not initialised.
  static TensorOf empty(const Shape& shape) { return Tensor::empty(shape, dtype_of<T>); }

  /// A row-major tensor over the host's memory, without a copy. The memory must outlive the tensor.
  static TensorOf wrap(std::span<T> memory, const Shape& shape) {
    detail::require_count(memory.size(), shape);
    return Tensor::wrap(memory.data(), dtype_of<T>, shape);
  }

  /// The address of the first element, in its device's memory. The others follow by `strides()`.
  T* data() const { return static_cast<T*>(Tensor::data()); }

  /// All elements. Throws ValueError unless the tensor is contiguous and on the CPU.
  std::span<T> span() const { return {data(), detail::contiguous_count(*this)}; }

  /// One element, bounds-checked. Negative indices count from the end.
  template <std::integral... Index>
  T& operator()(Index... index) const {
    const std::array<std::int64_t, sizeof...(Index)> position{static_cast<std::int64_t>(index)...};
    return data()[detail::element_offset(*this, position)];
  }
};

}  // namespace engine
