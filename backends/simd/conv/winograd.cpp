// A 3x3 convolution over patches of m x m outputs takes (m + 2)^2 products per patch and channel pair instead
// of 9 m^2. Each task transforms a block of patches, multiplies each of their points by that point's weights,
// and transforms back one panel of filters at a time, so nothing in between leaves the cache.
#include <bitset>

#include "core/fail.hpp"
#include "core/integers.hpp"
#include "core/tensor_detail.hpp"
#include "engine/core/parallel.hpp"
#include "simd/conv/filters.hpp"
#include "simd/conv/outliers.hpp"
#include "simd/conv/patches.hpp"
#include "simd/conv/planar.hpp"
#include "simd/gemm/epilogue.hpp"
#include "simd/gemm/gemm.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// The patch size that is estimated to be fastest, or 0 for a direct convolution. Larger patches save more
/// arithmetic but have larger weights, which small images cannot amortise.
Index choose_patch_size(const PlanarWindow& window, Index filters, bool has_constant_weights) {
  // In cycles of a core that does two vector products in each.
  constexpr double per_product = 0.5;
  constexpr double per_weight_loaded = 0.8;
  constexpr double per_vector_transformed = 5;
  const double per_weight_prepared = has_constant_weights ? 0 : 0.7;
  const Index lanes = microkernels().lanes;
  const auto products = [&](Index rows, Index depth, Index columns) {
    return static_cast<double>(depth * columns) *
           (std::max(static_cast<double>(rows) * per_product / static_cast<double>(lanes),
                     per_weight_loaded) +
            per_weight_prepared);
  };

  Index best = 0;
  double least = 0.8 * products(Patches(window, 1).count, 9 * window.channels,
                                round_up(filters, lanes));  // the gain must be clear
  for (const Index m : {2, 4}) {
    const Index points = (m + 2) * (m + 2);
    const Index vectors =
        Patches(window, m).count * points * (ceil_div(window.channels, lanes) + ceil_div(filters, lanes));
    const double cycles = products(Patches(window, m).count, points * window.channels,
                                   round_up(filters, microkernels().gemm.even_panel_width(filters))) +
                          static_cast<double>(vectors) * per_vector_transformed;
    if (cycles < least) std::tie(best, least) = std::pair(m, cycles);
  }
  return best;
}

class WinogradConvolution {
 public:
  WinogradConvolution(const KernelRequest& request, PlanarWindow window, Epilogue epilogue, Index m,
                      Index pixel)
      : window_(std::move(window)),
        epilogue_(std::move(epilogue)),
        source_(request.inputs[1]),
        transforms_(m == 2 ? microkernels().winograd2 : microkernels().winograd4),
        m_(m),
        points_((m + 2) * (m + 2)),
        filters_(request.inputs[1].sizes[0]),
        width_(microkernels().gemm.even_panel_width(filters_)),
        pitch_(round_up(window_.channels, microkernels().lanes)),
        panels_(ceil_div(filters_, width_)),
        patches_(window_, m, 0, pixel),
        threads_(threads_for(request.outputs[0].count() * 4, request.threads)),
        // Each point is one panel of this product, with its own rows of A.
        gemm_({.columns = points_ * width_,
               .segment_depth = window_.channels,
               .a = {.stride = pitch_},
               .c_stride = points_ * width_,
               .panel_width = width_}),
        direct_({.columns = width_,
                 .segment_depth = 9 * window_.channels,
                 .a = {.stride = 9 * window_.channels},
                 .c_stride = width_,
                 .panel_width = width_}) {
    schedule();
    const Tensor& constant = request.inputs[1].constant;
    if (!constant.defined()) return;
    // Transformed, they would take eight times their memory. For few patches that is worth doing in each run.
    if (is_half(constant.dtype()) && blocks_ <= 2) {
      halves_ = request.weights->get(constant, fmt::format("taps in panels of {}", width_),
                                     [&] { return pack_halves(constant, request.threads); });
      return;
    }
    weights_ = request.weights->get(constant, fmt::format("winograd {} in panels of {}", m, width_), [&] {
      Tensor transformed = Tensor::empty({panels_, panel_floats()});
      transform_weights(constant.data(), static_cast<float*>(transformed.data()), request.threads);
      return transformed;
    });
  }

  Index scratch_bytes() const {
    return (threads_ * worker_floats() +
            (weights_.defined() || halves_.defined() ? 0 : panels_ * panel_floats())) *
           Index{sizeof(float)};
  }

  void operator()(const KernelArgs& args) const {
    float* weights = weights_.defined() ? static_cast<float*>(weights_.data())
                                        : static_cast<float*>(args.scratch) + threads_ * worker_floats();
    if (!weights_.defined() && !halves_.defined()) transform_weights(args.inputs[1], weights, threads_);
    parallel_for(threads_, blocks_ * splits_, [&](Index task, int worker) {
      const Index block = task % blocks_;
      const Index split = task / blocks_;
      const Index first = patches_.count * block / blocks_;
      const Index count = patches_.count * (block + 1) / blocks_ - first;
      float* inputs = static_cast<float*>(args.scratch) + worker * worker_floats();
      Outliers outliers;
      for (Index i = 0; i < count; ++i) {
        const Patches::Pixels pixels = patches_.inputs(args.input<float>(0), first + i);
        float* points = inputs + i * pitch_;
        transforms_.input(pixels.data(), window_.channels, points, point_stride(), 2 * m_ * patches_.pixel());
        outliers[i] = has_outlier(patches_, first + i, pixels, window_.channels, points, point_stride());
      }
      for (Index panel = panels_ * split / splits_; panel < panels_ * (split + 1) / splits_; ++panel) {
        const float* own = halves_.defined()
                               ? transform_halves(panel, inputs + worker_floats() - panel_floats())
                               : weights + panel * panel_floats();
        finish_panel(args, first, count, panel, inputs, own, outliers);
      }
    });
  }

 private:
  static constexpr Index max_block_size = 60;
  static constexpr Index weight_gap = 16;
  using Outliers = std::bitset<max_block_size>;  // by patch of a block

  /// Threads divide the patches if there are enough, and otherwise the filters, each transforming all the
  /// input.
  void schedule() {
    const Index longest =
        std::clamp<Index>(round_up(panel_floats() * panels_ / 8192, max_tile_rows), 24, max_block_size);
    blocks_ = ceil_div(patches_.count, longest);
    if (blocks_ < threads_) splits_ = std::min(panels_, ceil_div(threads_, blocks_));
    if (splits_ == 1) blocks_ = std::min(round_up(blocks_, threads_), patches_.count);
    block_size_ = ceil_div(patches_.count, blocks_);
  }

  /// The extra line keeps the points from falling on the same cache sets.
  Index point_stride() const { return round_up(block_size_ * pitch_, 16) + 16; }
  Index weight_stride() const { return window_.channels * width_ + weight_gap; }
  Index panel_floats() const { return round_up(points_ * weight_stride(), 16); }
  Index transformed_floats() const { return round_up(points_ * (point_stride() + block_size_ * width_), 16); }
  /// After those come a panel of plain weights and one patch's windows, for outliers, and then a panel that
  /// is transformed from half floats.
  Index worker_floats() const {
    return transformed_floats() + round_up(9 * window_.channels * (width_ + m_ * m_), 16) +
           (halves_.defined() ? panel_floats() : 0);
  }

  void transform_weights(const void* weights, float* into, int threads) const {
    const Index width = width_;
    const Index channels = window_.channels;
    parallel_ranges(threads, panels_ * channels, [&](Index begin, Index end) {
      alignas(64) std::array<float, 9 * max_panel_width> taps;
      for (Index at = begin; at < end; ++at) {
        const Index panel = at / channels;
        source_.gather(weights, panel * width, std::min(width, filters_ - panel * width), at % channels,
                       taps.data(), width, width);
        transforms_.weights(taps.data(), width, width, into + panel * panel_floats() + at % channels * width,
                            weight_stride());
      }
    });
  }

  /// As [panels, channels, taps, width].
  Tensor pack_halves(const Tensor& weights, int threads) const {
    const Index channels = window_.channels;
    Tensor packed = Tensor::empty({panels_, channels, 9, width_}, weights.dtype());
    parallel_for(threads, panels_ * channels, [&](Index at, int) {
      alignas(64) std::array<float, 9 * max_panel_width> taps;
      const Index filter = at / channels * width_;
      source_.gather(weights.data(), filter, std::min(width_, filters_ - filter), at % channels, taps.data(),
                     width_, width_);
      kernels_->narrow(taps.data(), static_cast<std::uint16_t*>(packed.data()) + at * 9 * width_,
                       weights.dtype(), 9 * width_);
    });
    return packed;
  }

  const float* transform_halves(Index panel, float* into) const {
    const Index channels = window_.channels;
    const auto* halves = static_cast<const std::uint16_t*>(halves_.data()) + panel * channels * 9 * width_;
    alignas(64) std::array<float, 9 * max_panel_width> taps;
    for (Index channel = 0; channel < channels; ++channel) {
      kernels_->widen(halves + channel * 9 * width_, halves_.dtype(), taps.data(), 9 * width_);
      transforms_.weights(taps.data(), width_, width_, into + channel * width_, weight_stride());
    }
    return into;
  }

  void finish_panel(const KernelArgs& args, Index first, Index count, Index panel, float* inputs,
                    const float* weights, const Outliers& outliers) const {
    float* products = inputs + points_ * point_stride();

    for (Index point = 0; point < points_; ++point)
      gemm_.multiply({inputs + point * point_stride(), weights + point * weight_gap, nullptr, products}, 0,
                     count, point);

    const Index filter = panel * width_;
    const Index filters = std::min(width_, filters_ - filter);
    const Index line = window_.x.output;
    const Index pitch = epilogue_.output_stride();
    float* plain_weights = inputs + transformed_floats();
    for (Index channel = 0; outliers.any() && channel < window_.channels; ++channel)
      source_.gather(args.inputs[1], filter, filters, channel, plain_weights + channel * width_, width_,
                     window_.channels * width_);
    for (Index i = 0; i < count; ++i) {
      const Patches::Corner corner = patches_.corner(first + i);
      const Index pixel = (corner.image * window_.y.output + corner.y) * line + corner.x;
      const Index height = std::min(m_, window_.y.output - corner.y);
      const Index width = std::min(m_, line - corner.x);
      float* sums = products + i * gemm_.shape().c_stride;
      const Finish finish = advanced(epilogue_.finish(args, 0), pixel, filter);
      float* output = args.output<float>() + pixel * pitch + filter;
      if (outliers[i]) {
        sum_directly(patches_.inputs(args.input<float>(0), first + i), plain_weights, sums);
        for (Index at = 0; at < height * width; ++at) {
          const Index offset = at / width * line + at % width;
          std::copy_n(sums + (at / width * m_ + at % width) * width_, filters, output + offset * pitch);
          microkernels().finish_rows(output + offset * pitch, 1, filters, advanced(finish, offset, 0));
        }
      } else {
        transforms_.output(sums, width_, filters, height, width, line, finish, output, pitch);
      }
      if (i + 1 < count && corner.x + width < line) continue;
      // The other steps take all of the block's patches on these lines at once.
      const Index earlier = std::min(corner.x, i * m_);
      for (Index y = 0; y < height; ++y)
        epilogue_.run_rest(args, {0, pixel + y * line - earlier, earlier + width, filter, filters});
    }
  }

  /// A row of sums for each of the patch's m x m outputs.
  void sum_directly(const Patches::Pixels& pixels, float* plain_weights, float* sums) const {
    const Index channels = window_.channels;
    float* windows = plain_weights + 9 * channels * width_;
    for (Index at = 0; at < m_ * m_; ++at) {
      for (Index tap = 0; tap < 9; ++tap)
        std::copy_n(pixels[(at / m_ + tap / 3) * (m_ + 2) + at % m_ + tap % 3], channels,
                    windows + (at * 9 + tap) * channels);
    }
    direct_.multiply({windows, plain_weights, nullptr, sums}, 0, m_ * m_, 0);
  }

  const Microkernels* kernels_ = &microkernels();
  PlanarWindow window_;
  Epilogue epilogue_;
  Filters source_;
  WinogradTransforms transforms_;
  Index m_;
  Index points_;
  Index filters_;
  Index width_;  // of a panel
  Index pitch_;  // of a transformed patch
  Index panels_;
  Patches patches_;
  int threads_;
  Gemm gemm_;
  Gemm direct_;

  Tensor weights_;
  Tensor halves_;
  Index blocks_ = 1;
  Index block_size_ = 1;
  Index splits_ = 1;
};

}  // namespace

std::optional<Kernel> prepare_winograd(KernelRequest& request, const PlanarWindow& window) {
  if (!suits_winograd(request, window)) return std::nullopt;
  const Operand& weight = request.inputs[1];
  const Index m = choose_patch_size(window, weight.sizes[0], weight.constant.defined());
  if (m == 0) return std::nullopt;

  request.outputs[0].allow_row_gaps(window.channels_last);
  std::optional<Epilogue> epilogue =
      Epilogue::make(request, window.channels_last, {}, Patches(window, 1).count, weight.sizes[0]);
  if (!epilogue) return std::nullopt;
  const Index pixel = window.require_pixels(request.inputs[0]);
  const WinogradConvolution convolution(request, window, std::move(*epilogue), m, pixel);
  return Kernel{convolution, convolution.scratch_bytes()};
}

}  // namespace engine::simd
