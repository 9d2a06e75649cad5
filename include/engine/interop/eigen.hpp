/// @file
/// Views between tensors and Eigen's dense matrices, without copying. It needs Eigen 3.4 or later. A view
/// does not keep the memory alive.
#pragma once

#include <Eigen/Core>

#include "engine/core/error.hpp"
#include "engine/core/tensor_of.hpp"

namespace engine {

/// An Eigen matrix over a tensor's elements, with any strides; `to_eigen` returns one.
template <class T>
using EigenView = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>,
                             Eigen::Unaligned, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

/// Views a matrix on the CPU as an Eigen matrix, or a vector as one column. The tensor's dtype must be that
/// of T, and the view does not keep its memory alive.
template <Element T>
EigenView<T> to_eigen(const Tensor& tensor) {
  if (!tensor.device().is_cpu() || tensor.rank() < 1 || tensor.rank() > 2) {
    throw ValueError("Eigen needs a vector or a matrix on the CPU, got " + to_string(tensor.type()) + " on " +
                     to_string(tensor.device()));
  }
  const bool is_matrix = tensor.rank() == 2;
  using Stride = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  return EigenView<T>(TensorOf<T>(tensor).data(), tensor.dim(0).value(),
                      is_matrix ? tensor.dim(1).value() : 1,
                      Stride(tensor.strides()[0], is_matrix ? tensor.strides()[1] : 1));
}

/// Views an Eigen matrix, array, map, block or transpose as a tensor, which must not outlive the memory.
/// Either storage order works. A type that is a vector gives rank 1, and a const one a read-only tensor.
template <class Dense>
  requires Element<typename std::remove_cvref_t<Dense>::Scalar>
Tensor from_eigen(Dense&& dense) {
  using Plain = std::remove_cvref_t<Dense>;
  using T = typename Plain::Scalar;
  static_assert(std::is_lvalue_reference_v<Dense> || !std::is_base_of_v<Eigen::PlainObjectBase<Plain>, Plain>,
                "a temporary matrix would end before the tensor");
  T* first = const_cast<T*>(dense.data());
  const Tensor view = Plain::IsVectorAtCompileTime
                          ? Tensor::wrap(first, dtype_of<T>, {dense.size()}, {dense.innerStride()})
                          : Tensor::wrap(first, dtype_of<T>, {dense.rows(), dense.cols()},
                                         {dense.rowStride(), dense.colStride()});
  return std::is_const_v<std::remove_pointer_t<decltype(dense.data())>> ? view.read_only() : view;
}

}  // namespace engine
