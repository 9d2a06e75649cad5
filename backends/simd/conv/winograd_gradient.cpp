// The transpose of Winograd's F(4x4, 3x3) gives a weight's gradient: x and dy are transformed patch by patch,
// each of the 36 points is a product whose depth is the patches, and the sums are transformed back. A task
// takes a block of channels and a panel of filters, whose sums stay in the cache.
#include <numeric>

#include "engine/core/parallel.hpp"
#include "simd/conv/outliers.hpp"
#include "simd/conv/patches.hpp"
#include "simd/gemm/gemm.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

constexpr Index points = 36;
constexpr Index chunk_patches = 32;
constexpr Index max_block_channels = 48;

class WinogradWeightGradient {
 public:
  WinogradWeightGradient(const KernelRequest& request, const PlanarWindow& window)
      : channels_(window.channels),
        filters_(request.outputs[0].sizes[0]),
        patches_(window, 4, filters_),
        width_(kernels_->gemm.even_panel_width(filters_)),
        block_(round_up(ceil_div(channels_, ceil_div(channels_, max_block_channels)), kernels_->lanes)),
        threads_(threads_for(request.inputs[1].count() * 4, request.threads)),
        grid_{1, ceil_div(filters_, width_), ceil_div(channels_, block_)} {
    if (const Index tasks = product(grid_); tasks < Index{8} * threads_)
      grid_[0] = std::min(threads_ / std::gcd(tasks, threads_), ceil_div(patches_.count, chunk_patches));
    for (Index depth = 1; depth <= chunk_patches; ++depth) {
      by_depth_.emplace_back(GemmShape{.columns = width_,
                                       .segment_depth = depth,
                                       .a = {.stride = 1},
                                       .a_step = block_,
                                       .c_stride = width_,
                                       .panel_width = width_});
    }
  }

  Index scratch_bytes() const {
    return (threads_ * worker_floats() + (grid_[0] > 1 ? grid_[0] * weights() : 0)) * Index{sizeof(float)};
  }

  void operator()(const KernelArgs& args) const {
    auto* scratch = static_cast<float*>(args.scratch);
    float* results = grid_[0] > 1 ? scratch + threads_ * worker_floats() : args.output<float>();
    parallel_for(threads_, product(grid_), [&](Index task, int worker) {
      const Ints at = digits(task, grid_);
      run_block(args, at[0], at[1] * width_, at[2] * block_, scratch + worker * worker_floats(),
                results + at[0] * weights());
    });
    if (grid_[0] > 1)
      kernels_->reduce(Combine::sum, results, grid_[0], weights(), weights(), 1, args.output<float>());
  }

 private:
  Index weights() const { return filters_ * channels_ * 9; }
  // Per point. The extra line keeps the points from falling on the same cache sets.
  Index x_stride() const { return chunk_patches * block_ + line_floats; }
  Index dy_stride() const { return chunk_patches * width_ + line_floats; }
  Index sum_stride() const { return round_up(block_ * width_, line_floats) + line_floats; }
  Index tap_floats() const { return block_ * 9 * width_; }
  Index worker_floats() const {
    return points * (x_stride() + dy_stride() + sum_stride()) + round_up(tap_floats(), line_floats);
  }

  void run_block(const KernelArgs& args, Index split, Index filter, Index channel, float* x,
                 float* result) const {
    const Index channels = std::min(block_, channels_ - channel);
    const Index filters = std::min(width_, filters_ - filter);
    float* dy = x + points * x_stride();
    float* sums = dy + points * dy_stride();
    float* direct_taps = sums + points * sum_stride();
    bool has_direct_taps = false;
    if (round_up(filters, kernels_->lanes) < width_) std::fill(dy, sums, 0.0F);

    const Index begin = patches_.count * split / grid_[0];
    const Index end = patches_.count * (split + 1) / grid_[0];
    for (Index first = begin; first < end; first += chunk_patches) {
      const Index count = std::min(chunk_patches, end - first);
      for (Index i = 0; i < count; ++i) {
        const Patches::Pixels inputs = patches_.inputs(args.input<float>(0) + channel, first + i);
        const Patches::Pixels slopes = patches_.outputs(args.input<float>(1) + filter, first + i);
        kernels_->winograd4.input(inputs.data(), channels, x + i * block_, x_stride(), 8 * channels_);
        kernels_->winograd4_output_gradient(slopes.data(), filters, dy + i * width_, dy_stride(),
                                            8 * filters_);
        if (!has_outlier(patches_, first + i, inputs, channels, x + i * block_, x_stride())) continue;
        for (Index point = 0; point < points; ++point)
          std::fill_n(x + i * block_ + point * x_stride(), channels, 0.0F);
        if (!std::exchange(has_direct_taps, true)) std::fill_n(direct_taps, tap_floats(), 0.0F);
        add_directly(first + i, inputs, channels, slopes, filters, direct_taps);
      }
      for (Index point = 0; point < points; ++point) {
        by_depth_[count - 1].multiply({.a = x + point * x_stride(),
                                       .b = dy + point * dy_stride(),
                                       .c = sums + point * sum_stride(),
                                       .accumulates = first > begin},
                                      0, channels, 0);
      }
    }

    float* taps = x;
    for (Index i = 0; i < channels; ++i)
      kernels_->winograd4_weight_gradient(sums + i * width_, sum_stride(), width_, taps + i * 9 * width_,
                                          width_);
    if (has_direct_taps) std::transform(taps, taps + channels * 9 * width_, direct_taps, taps, std::plus());
    kernels_->transpose(taps, width_, channels * 9, filters, result + (filter * channels_ + channel) * 9,
                        channels_ * 9);
  }

  /// Adds one patch's terms to `taps`, which has a row of filters for each channel and tap.
  void add_directly(Index patch, const Patches::Pixels& inputs, Index channels, const Patches::Pixels& slopes,
                    Index filters, float* taps) const {
    const auto [height, width] = patches_.extent(patch);
    for (Index row = 0; row < channels * 9; ++row) {
      const Index tap = row % 9;
      for (Index y = 0; y < height; ++y) {
        for (Index x = 0; x < width; ++x) {
          float* sums = taps + row * width_;
          kernels_->scale_row(slopes[y * 4 + x], inputs[(y + tap / 3) * 6 + x + tap % 3][row / 9], sums, sums,
                              filters);
        }
      }
    }
  }

  const Microkernels* kernels_ = &microkernels();
  Index channels_;
  Index filters_;
  Patches patches_;
  Index width_;  // of a panel of filters
  Index block_;  // of channels
  int threads_;
  Ints grid_;  // splits of the patches, panels and blocks
  std::vector<Gemm> by_depth_;
};

}  // namespace

std::optional<Kernel> prepare_winograd_weight_gradient(KernelRequest& request, const PlanarWindow& window) {
  if (!suits_winograd(request, window)) return std::nullopt;
  // In products of vectors, per channel and vector of filters. A transformed vector costs about five.
  const Index transforms = 5 + 5 * max_panel_width / std::min(window.channels, max_block_channels);
  const double per_patch = points * (1 + static_cast<double>(transforms) / max_panel_width);
  const double cost = static_cast<double>(Patches(window, 4).count) * per_patch + 10 * points;
  if (cost > 0.8 * 9 * static_cast<double>(Patches(window, 1).count)) return std::nullopt;

  for (Operand& input : request.inputs) input.require_order(window.channels_last);
  const WinogradWeightGradient gradient(request, window);
  return Kernel{gradient, gradient.scratch_bytes()};
}

}  // namespace engine::simd
