#pragma once

#include <cstdint>

#include "engine/ops/tensor_like.hpp"

namespace engine {

Tensor full(const Shape& shape, const TensorLike& value, DType dtype = DType::float32);
Tensor zeros(const Shape& shape, DType dtype = DType::float32);
Tensor ones(const Shape& shape, DType dtype = DType::float32);
/// 0, 1, ..., count - 1.
Tensor arange(const Dim& count, DType dtype = DType::int64);
/// The sizes as an int64 vector, which brings symbolic ones into arithmetic.
Tensor sizes_as_tensor(const Shape& sizes);
/// The reverse, for a fixed number of integers that are not negative. For a traced tensor they are new
/// symbols whose values each run finds, so the graph is then run in pieces.
Shape tensor_as_sizes(const Tensor& sizes);

/// Uniform in [0, 1), and standard normal. Every call, and every run of a graph, draws new values from one
/// stream per process.
Tensor random_uniform(const Shape& shape, DType dtype = DType::float32);
Tensor random_normal(const Shape& shape, DType dtype = DType::float32);
/// Zeroes each element with probability p, by that stream, and divides the others by 1 - p.
Tensor dropout(const Located<Tensor>& x, double p);
/// Restarts that stream. Without this it differs from process to process.
void seed_random(std::uint64_t seed);

}  // namespace engine
