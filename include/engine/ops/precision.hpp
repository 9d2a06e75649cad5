#pragma once

#include <memory>

#include "engine/core/dtype.hpp"

namespace engine {

/// The level of automatic mixed precision: which operators compute in float16 or bfloat16. Parameters keep
/// their dtype. Set it in `train::ModelOptions::amp`, wrap a cell in nn::MixedPrecision, or open a
/// PrecisionScope.
enum class Amp : std::uint8_t {
  O0,  ///< None.
  O1,  ///< Products, attention, convolutions, recurrent layers and ReLU; their results are float32 again.
  O2,  ///< All but batch, layer and RMS normalisation, and `fft`.
  O3,  ///< All.
};

/// Until the scope ends, the floating inputs of this thread's operator calls are cast to `dtype` as the level
/// says. The innermost scope decides. Parameters keep their own dtype, and so do their gradients.
class PrecisionScope {
 public:
  /// `dtype` must be float16, bfloat16 or float32. The level Amp::O0 turns an outer scope off.
  explicit PrecisionScope(Amp level, DType dtype = DType::float16);
  PrecisionScope(const PrecisionScope&) = delete;
  PrecisionScope& operator=(const PrecisionScope&) = delete;
  ~PrecisionScope();

 private:
  class Policy;
  std::unique_ptr<Policy> policy_;
};

}  // namespace engine
