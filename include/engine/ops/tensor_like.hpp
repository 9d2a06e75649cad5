#pragma once

#include <concepts>
#include <type_traits>

#include "engine/core/tensor.hpp"

namespace engine {

/// A tensor or a C++ number. The result has the dtype of the tensor that a number meets, so `x * 1e5` keeps a
/// float16 x in float16, and only the product is rounded. A fraction that meets integers gives float32.
class TensorLike {
 public:
  /// From a Tensor or whatever converts to one, such as a Parameter or a Value.
  template <std::convertible_to<Tensor> T>
  TensorLike(const T& tensor) : tensor_(converted(tensor)) {}
  /// From a C++ number, which takes its dtype from the tensor that it meets.
  template <Element T>
    requires std::is_arithmetic_v<T>
  TensorLike(T number) : tensor_(Tensor::scalar(number)), is_number_(true) {}

  /// Whether this was made from a C++ number. A tensor of rank 0 is not one.
  bool is_number() const { return is_number_; }
  /// The tensor or, for a number, a scalar of the number's C++ type.
  const Tensor& tensor() const { return tensor_; }
  /// The value as a tensor of `dtype`. An integer that the dtype cannot hold is a ValueError.
  Tensor as(DType dtype) const;

 private:
  static Tensor converted(Tensor tensor) { return tensor; }

  Tensor tensor_;
  bool is_number_ = false;
};

}  // namespace engine
