#include "simd/isa/microkernels.hpp"

#include "simd/isa/targets.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/isa/microkernels.cpp"
#include <hwy/foreach_target.h>

#include "simd/isa/chain-inl.hpp"
#include "simd/isa/copy-inl.hpp"
#include "simd/isa/plane-inl.hpp"
#include "simd/isa/rows-inl.hpp"
#include "simd/isa/sequence-inl.hpp"
#include "simd/isa/tile-inl.hpp"
#include "simd/isa/window-inl.hpp"
#include "simd/isa/winograd-inl.hpp"

namespace engine::simd::HWY_NAMESPACE {

const Microkernels* table() {
  constexpr std::make_integer_sequence<Index, max_tile_rows * tile_vectors> each_tile;
  static const Microkernels kernels{
      .target = hwy::TargetName(HWY_TARGET),
      .lanes = lanes,
      .gemm = {.lanes = lanes,
               .tile_vectors = tile_vectors,
               .tile_rows = {tile_rows(1), tile_rows(2), tile_rows(3), tile_rows(4)},
               .steps_per_prefetch = steps_per_prefetch,
               .tiles = all_tiles<false>(each_tile),
               .dense_tiles = all_tiles<(unrolled_steps > 1)>(each_tile),
               .streaming_tiles = streaming_tiles(std::make_integer_sequence<Index, tile_vectors>())},
      .pack = pack,
      .transpose = transpose,
      .copy_tile = copy_tile,
      .widen = widen,
      .narrow = narrow,
      .dot_rows = dot_rows,
      .weigh_rows = weigh_rows,
      .finish_rows = finish_rows,
      .winograd2 = winograd_transforms<2>(),
      .winograd4 = winograd_transforms<4>(),
      .winograd4_output_gradient = transform_pixels<4, 6, Winograd<4>::output_gradient>,
      .winograd4_weight_gradient = transform_rows<6, 3, Winograd<4>::weight_gradient>,
      .largest_magnitude = largest_magnitude,
      .chain = run_chain,
      .weigh_scores = weigh_scores,
      .score_gradient = score_gradient,
      .scale_row = scale_row,
      .rotate_halves = rotate_halves,
      .rotate_neighbours = rotate_neighbours,
      .lstm_cell = lstm_cell,
      .gru_cell = gru_cell,
      .lstm_cell_gradient = lstm_cell_gradient,
      .gru_cell_gradient = gru_cell_gradient,
      .depthwise = slide_window<WindowKind::depthwise>,
      .grouped = slide_groups,
      .max_pool = slide_window<WindowKind::max>,
      .avg_pool = slide_window<WindowKind::average>,
      .max_pool_plane = pool_plane<WindowKind::max>,
      .avg_pool_plane = pool_plane<WindowKind::average>,
      .convolve_plane = convolve_plane,
      .depthwise_weight_gradient = spread_window<WindowKind::depthwise>,
      .max_pool_gradient = spread_window<WindowKind::max>,
      .tiled_max_pool_gradient = spread_tiled_max,
      .avg_pool_gradient = spread_window<WindowKind::average>,
      .softmax = softmax,
      .log_softmax = log_softmax,
      .softmax_columns = softmax_columns,
      .layer_norm = layer_norm,
      .moments = moments,
      .sum_of_squares = sum_of_squares,
      .rms_norm = rms_norm,
      .layer_norm_gradient = layer_norm_gradient,
      .centred_sums = centred_sums,
      .blend = blend,
      .reduce = reduce,
      .reduce_rows = reduce_rows,
  };
  return &kernels;
}

}  // namespace engine::simd::HWY_NAMESPACE

#if HWY_ONCE
namespace engine::simd {

HWY_EXPORT(table);

const Microkernels& microkernels() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace engine::simd
#endif
