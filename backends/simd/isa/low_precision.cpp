#include "simd/isa/low_precision.hpp"

#include "simd/isa/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/isa/low_precision.cpp"
#include <hwy/foreach_target.h>

#include "simd/isa/cache-inl.hpp"
#include "simd/isa/compact-inl.hpp"
#include "simd/isa/levels-inl.hpp"
#include "simd/isa/window-inl.hpp"

namespace engine::simd::HWY_NAMESPACE {

const LowPrecisionKernels* low_precision_table() {
  using enum WeightType;
  constexpr std::make_integer_sequence<Index, tile_vectors> each;
  static const LowPrecisionKernels kernels{
      .requantize = requantize,
      .widen_range = widen_range,
      .combine_levels = combine_levels,
      .depthwise = slide_window<WindowKind::depthwise_levels>,
      .max_pool = pool_levels,
      .compact = {compact_kernels<float16>(each), compact_kernels<bfloat16>(each),
                  compact_kernels<uint8>(each), compact_kernels<uint4>(each)},
      .expand_levels = expand_levels,
      .cache = {cache_kernels<float>(), cache_kernels<Float16>()},
  };
  return &kernels;
}

}  // namespace engine::simd::HWY_NAMESPACE

#if HWY_ONCE
namespace engine::simd {

HWY_EXPORT(low_precision_table);

const LowPrecisionKernels& low_precision_kernels() { return *HWY_DYNAMIC_DISPATCH(low_precision_table)(); }

}  // namespace engine::simd
#endif
