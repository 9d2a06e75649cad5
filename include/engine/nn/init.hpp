/// @file
/// Initialisers for parameters. For a weight [out, in, kernel...], the fan-in is `in * kernel` and the
/// fan-out is `out * kernel`.
#pragma once

#include "engine/ops/parameter.hpp"

namespace engine::init {

/// Sets every element to `value`.
Initializer constant(double value);
/// Sets every element to 0.
inline Initializer zeros() { return constant(0); }
/// Sets every element to 1.
inline Initializer ones() { return constant(1); }
/// These values, broadcast to the parameter's shape.
Initializer from(const Tensor& values);

/// Values uniform in [-scale, scale).
Initializer uniform(double scale = 0.07);
/// Normally distributed values. Note that the standard deviation comes before the mean.
Initializer normal(double sigma = 0.01, double mean = 0);
/// A normal distribution without the values beyond two sigmas.
Initializer truncated_normal(double sigma = 0.01, double mean = 0);

/// Glorot's initialisation: uniform around 0, with the variance `2 * gain^2 / (fan_in + fan_out)`.
Initializer xavier_uniform(double gain = 1);
/// Glorot's initialisation: normal around 0, with the variance `2 * gain^2 / (fan_in + fan_out)`.
Initializer xavier_normal(double gain = 1);

/// Which fan He initialisation divides by: `in * kernel` or `out * kernel`, for a weight
/// [out, in, kernel...].
enum class Fan : std::uint8_t { in, out };

/// Kaiming He's initialisation: uniform around 0, with the variance `2 / ((1 + negative_slope^2) * fan)`.
Initializer he_uniform(double negative_slope = 0, Fan fan = Fan::in);
/// Kaiming He's initialisation: normal around 0, with the variance `2 / ((1 + negative_slope^2) * fan)`.
Initializer he_normal(double negative_slope = 0, Fan fan = Fan::in);

/// A random matrix of [out, the other axes] whose rows or columns are orthogonal, and have the length `gain`.
Initializer orthogonal(double gain = 1);

}  // namespace engine::init
