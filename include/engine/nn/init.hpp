// For a weight [out, in, kernel...], the fan-in is in * kernel and the fan-out is out * kernel.
#pragma once

#include "engine/ops/parameter.hpp"

namespace engine::init {

Initializer constant(double value);
inline Initializer zeros() { return constant(0); }
inline Initializer ones() { return constant(1); }
/// These values, broadcast to the parameter's shape.
Initializer from(const Tensor& values);

/// In [-scale, scale).
Initializer uniform(double scale = 0.07);
Initializer normal(double sigma = 0.01, double mean = 0);
/// A normal distribution without the values beyond two sigmas.
Initializer truncated_normal(double sigma = 0.01, double mean = 0);

/// The variance is 2 gain^2 / (fan-in + fan-out).
Initializer xavier_uniform(double gain = 1);
Initializer xavier_normal(double gain = 1);

enum class Fan : std::uint8_t { in, out };

/// The variance is 2 / ((1 + negative_slope^2) fan).
Initializer he_uniform(double negative_slope = 0, Fan fan = Fan::in);
Initializer he_normal(double negative_slope = 0, Fan fan = Fan::in);

/// As a matrix of [out, the rest], its rows or its columns are orthogonal, and have the length `gain`.
Initializer orthogonal(double gain = 1);

}  // namespace engine::init
