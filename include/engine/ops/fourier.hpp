#pragma once

#include "engine/core/tensor.hpp"

namespace engine {

/// The discrete Fourier transform of x, which is [..., length, 2] with the real and the imaginary part last.
/// Neither direction divides by the length.
Tensor fft(const Located<Tensor>& x, bool inverse = false);

}  // namespace engine
