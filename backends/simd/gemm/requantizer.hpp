#pragma once

#include "simd/gemm/epilogue.hpp"
#include "simd/isa/low_precision.hpp"

namespace engine::simd {

/// The epilogue of an integer product. The usual steps, from scaling the sums to quantising them with a
/// residual, take one pass over a block of sums. Whatever else follows runs as a chain on the same block.
class Requantizer {
 public:
  /// `walk` is an `epilogue_walk`, and the blocks of sums have rows of `sums_stride`.
  static std::optional<Requantizer> make(const KernelRequest& request, const detail::Walk& walk,
                                         Index sums_stride);

  /// It may overwrite the sums.
  void run(const KernelArgs& args, const Rectangle& area, const IntegerSums& sums) const;

 private:
  class Matcher;

  /// With the request's inputs that it reads.
  struct Plan {
    Requantization steps;
    std::optional<std::size_t> scale;
    std::optional<std::size_t> bias;
    std::optional<std::size_t> residual;
  };

  detail::Walk walk_;
  Plan plan_;
  std::size_t output_ = 0;  // in the walk
  std::optional<Chain> rest_;
  decltype(LowPrecisionKernels::requantize) requantize_ = low_precision_kernels().requantize;
};

}  // namespace engine::simd
