#pragma once

#include "engine/core/tensor.hpp"

namespace engine {

/// Converts data from outside the program, and throws a ValueError that names the first element which `dtype`
/// cannot hold. Only a float that becomes another float may be rounded, and not to infinity. Unlike `cast` it
/// needs the elements, so it runs at once, also while tracing.
Tensor checked_cast(const Tensor& data, DType dtype);

/// Whether `checked_cast` would succeed.
bool fits_in(const Tensor& data, DType dtype);

}  // namespace engine
