#pragma once

#include <concepts>
#include <type_traits>

#include "engine/core/tensor.hpp"

namespace engine {

/// A tensor or a C++ number. The result has the dtype of the tensor that a number meets, so `x * 1e5` keeps a
/// float16 x in float16, and only the product is rounded. A fraction that meets integers gives float32.
class TensorLike {
 public:
  template <std::convertible_to<Tensor> T>
  TensorLike(const T& tensor) : tensor_(converted(tensor)) {}
  template <Element T>
    requires std::is_arithmetic_v<T>
  TensorLike(T number) : tensor_(Tensor::scalar(number)), is_number_(true) {}

  bool is_number() const { return is_number_; }
  const Tensor& tensor() const { return tensor_; }
  /// Cast to `dtype`. An integer that it cannot hold is a ValueError.
  Tensor as(DType dtype) const;

 private:
  static Tensor converted(Tensor tensor) { return tensor; }

  Tensor tensor_;
  bool is_number_ = false;
};

}  // namespace engine
