#pragma once

#include <memory>

#include "engine/core/dtype.hpp"

namespace engine {

/// Which operators compute in half precision.
enum class Amp : std::uint8_t {
  O0,  // none
  O1,  // products, convolutions, recurrent layers and ReLU; their results are float32 again
  O2,  // all but batch and layer normalisation
  O3,  // all
};

/// Until the scope ends, the floating inputs of this thread's operator calls are cast to `dtype` as the level
/// says. The innermost scope decides. Parameters keep their own dtype, and so do their gradients.
class PrecisionScope {
 public:
  explicit PrecisionScope(Amp level, DType dtype = DType::float16);
  PrecisionScope(const PrecisionScope&) = delete;
  PrecisionScope& operator=(const PrecisionScope&) = delete;
  ~PrecisionScope();

 private:
  class Policy;
  std::unique_ptr<Policy> policy_;
};

}  // namespace engine
