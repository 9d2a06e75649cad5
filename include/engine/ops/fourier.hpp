#pragma once

#include "engine/core/tensor.hpp"

namespace engine {

/// The discrete Fourier transform of [..., length, 2], whose last axis is the real and the imaginary part.
/// Neither direction divides by the length.
Tensor fft(const Located<Tensor>& x, bool inverse = false);

}  // namespace engine
