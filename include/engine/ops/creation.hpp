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
