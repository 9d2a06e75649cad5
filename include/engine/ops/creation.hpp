#pragma once

#include <cstdint>

#include "engine/ops/tensor_like.hpp"

namespace engine {

/// A new tensor filled with `value`: a number, or a tensor that broadcasts to the shape.
Tensor full(const Shape& shape, const TensorLike& value, DType dtype = DType::float32);
/// A new tensor filled with 0.
Tensor zeros(const Shape& shape, DType dtype = DType::float32);
/// A new tensor filled with 1.
Tensor ones(const Shape& shape, DType dtype = DType::float32);
/// The vector of the integers from 0 to `count - 1`. The count may be symbolic.
Tensor arange(const Dim& count, DType dtype = DType::int64);
/// The int64 vector from `start` on, in steps of `step`, that ends before `stop`.
Tensor arange(const Dim& start, const Dim& stop, std::int64_t step = 1);
/// `count` evenly spaced values from `first` to `last`, both included.
Tensor linspace(double first, double last, const Dim& count, DType dtype = DType::float32);
/// The identity matrix of this size.
Tensor eye(const Dim& size, DType dtype = DType::float32);
/// A matrix of zeros with ones on its main diagonal.
Tensor eye(const Dim& rows, const Dim& columns, DType dtype = DType::float32);
/// For each integer, a vector of `classes` zeros with a one at that position, on a new last axis. An integer
/// outside [0, classes) is an error.
Tensor one_hot(const Located<Tensor>& x, const Dim& classes, DType dtype = DType::float32);
/// For n vectors, n views of one shape, of which the i-th has vector i along axis i: NumPy's "ij" indexing.
Tensors meshgrid(const Tensors& vectors);

/// A new tensor with the shape, dtype and device of x, filled with `value`.
Tensor full_like(const Located<Tensor>& x, const TensorLike& value);
/// A new tensor with the shape, dtype and device of x, filled with 0.
inline Tensor zeros_like(const Located<Tensor>& x) { return full_like(x, 0); }
/// A new tensor with the shape, dtype and device of x, filled with 1.
inline Tensor ones_like(const Located<Tensor>& x) { return full_like(x, 1); }

/// The sizes as an int64 vector, which brings symbolic ones into arithmetic.
Tensor sizes_as_tensor(const Shape& sizes);
/// The elements of a tensor as a shape, for a fixed number of integers that are not negative. For a traced
/// tensor they are new symbols whose values each run finds, so the graph is then run in pieces.
Shape tensor_as_sizes(const Tensor& sizes);

/// Floats uniform in [0, 1). Every call, and every run of a graph, draws new values from the process's random
/// stream; see `seed_random`.
Tensor random_uniform(const Shape& shape, DType dtype = DType::float32);
/// Floats with a standard normal distribution. Every call, and every run of a graph, draws new values.
Tensor random_normal(const Shape& shape, DType dtype = DType::float32);
/// Zeroes each element at random with probability p, which is in [0, 1), and divides the others by `1 - p`.
Tensor dropout(const Located<Tensor>& x, double p);
/// Restarts the process's random stream, which feeds `random_uniform`, `random_normal`, `dropout` and the
/// initialisers of parameters. Without this call it differs from process to process.
void seed_random(std::uint64_t seed);

}  // namespace engine
