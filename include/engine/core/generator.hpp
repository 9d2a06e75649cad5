#pragma once

#include <cstdint>

#include "engine/core/tensor.hpp"

namespace engine {

/// A seeded source of random tensors. It fills them at once, so in a traced function they are constants;
/// `random_uniform` and `random_normal` draw anew on every run.
class Generator {
 public:
  /// Starts a stream of its own. The same seed and calls give the same tensors.
  explicit Generator(std::uint64_t seed) : state_(seed) {}

  /// Values uniform in [low, high), for a floating or an integer dtype.
  Tensor uniform(const Shape& shape, double low = 0, double high = 1, DType dtype = DType::float32);
  /// Normally distributed values with this mean and standard deviation. The dtype must be floating.
  Tensor normal(const Shape& shape, double mean = 0, double deviation = 1, DType dtype = DType::float32);

 private:
  std::uint64_t state_;
};

}  // namespace engine
