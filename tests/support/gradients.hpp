#pragma once

#include "support/testing.hpp"

/// The gradients, for the floating inputs, of a weighted sum of the floating results. If it `is_curved`, the
/// sum is of their sines, so that even a linear function has a second derivative.
Function gradient_of(const Function& function, bool is_curved = false);

/// Compares reverse and forward mode, eager and compiled, with central differences along a random direction
/// for each floating input, which must be float64. An `order` above 1 does the same for the gradient.
void check_derivatives(const Function& function, const Tensors& inputs, int order = 2);
