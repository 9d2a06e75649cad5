// A 3x3 convolution over patches of m x m outputs takes (m + 2)^2 products per patch and channel pair instead
// of 9 m^2. Each task transforms a block of patches, multiplies each of their points by that point's weights,
// and transforms back one panel of filters at a time, so nothing in between leaves the cache.
#include "core/fail.hpp"
#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "simd/epilogue.hpp"
#include "simd/filters.hpp"
#include "simd/gemm.hpp"
#include "simd/kernels.hpp"
#include "simd/planar.hpp"

namespace engine::simd {

using namespace detail;

namespace {

Index patch_count(const PlanarWindow& window, Index m) {
  return window.images * ceil_div(window.y.output, m) * ceil_div(window.x.output, m);
}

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
  double least = 0.8 * products(patch_count(window, 1), 9 * window.channels,
                                round_up(filters, lanes));  // the gain must be clear
  for (const Index m : {2, 4}) {
    const Index points = (m + 2) * (m + 2);
    const Index vectors =
        patch_count(window, m) * points * (ceil_div(window.channels, lanes) + ceil_div(filters, lanes));
    const double cycles = products(patch_count(window, m), points * window.channels,
                                   round_up(filters, microkernels().panel_width())) +
                          static_cast<double>(vectors) * per_vector_transformed;
    if (cycles < least) std::tie(best, least) = std::pair(m, cycles);
  }
  return best;
}

class WinogradConvolution {
 public:
  WinogradConvolution(const KernelRequest& request, PlanarWindow window, Epilogue epilogue, Index m)
      : window_(std::move(window)),
        epilogue_(std::move(epilogue)),
        source_(request.inputs[1]),
        transforms_(m == 2 ? microkernels().winograd2 : microkernels().winograd4),
        m_(m),
        points_((m + 2) * (m + 2)),
        filters_(request.inputs[1].sizes[0]),
        panels_(ceil_div(filters_, microkernels().panel_width())),
        patches_(patch_count(window_, m)),
        threads_(threads_for(request.outputs[0].count() * 4, request.threads)),
        // Each point is one panel of this product, with its own rows of A.
        gemm_({.columns = points_ * microkernels().panel_width(),
               .segment_depth = window_.channels,
               .a = {.stride = window_.channels},
               .c_stride = points_ * microkernels().panel_width()}),
        zeros_(window_.channels) {
    schedule();
    const Tensor& constant = request.inputs[1].constant;
    if (!constant.defined()) return;
    weights_ = request.weights->get(
        constant, fmt::format("winograd {} in panels of {}", m, gemm_.panel_width()), [&] {
          Tensor transformed = Tensor::empty({panels_, gemm_.packed_floats()});
          transform_weights(static_cast<const float*>(constant.data()),
                            static_cast<float*>(transformed.data()), request.threads);
          return transformed;
        });
  }

  Index scratch_bytes() const {
    return (threads_ * worker_floats() + (weights_.defined() ? 0 : panels_ * gemm_.packed_floats())) *
           Index{sizeof(float)};
  }

  void operator()(const KernelArgs& args) const {
    float* weights = weights_.defined() ? static_cast<float*>(weights_.data())
                                        : static_cast<float*>(args.scratch) + threads_ * worker_floats();
    if (!weights_.defined()) transform_weights(args.input<float>(1), weights, threads_);
    parallel_for(threads_, blocks_ * shares_, [&](Index task, int worker) {
      const Index block = task % blocks_;
      const Index share = task / blocks_;
      const Index first = patches_ * block / blocks_;
      const Index count = patches_ * (block + 1) / blocks_ - first;
      float* inputs = static_cast<float*>(args.scratch) + worker * worker_floats();
      for (Index i = 0; i < count; ++i) transform_patch(args, first + i, inputs + i * window_.channels);
      for (Index panel = panels_ * share / shares_; panel < panels_ * (share + 1) / shares_; ++panel)
        finish_panel(args, first, count, panel, inputs, weights + panel * gemm_.packed_floats());
    });
  }

 private:
  struct Corner {
    Index image, y, x;
  };

  /// Threads divide the patches if there are enough, and otherwise the filters, each transforming all the
  /// input.
  void schedule() {
    const Index longest =
        std::clamp<Index>(round_up(gemm_.packed_floats() * panels_ / 8192, max_tile_rows), 24, 60);
    blocks_ = ceil_div(patches_, longest);
    if (blocks_ < threads_) shares_ = std::min(panels_, ceil_div(threads_, blocks_));
    if (shares_ == 1) blocks_ = std::min(round_up(blocks_, threads_), patches_);
    block_size_ = ceil_div(patches_, blocks_);
  }

  /// The extra line keeps the points from falling on the same cache sets.
  Index point_stride() const { return round_up(block_size_ * window_.channels, 16) + 16; }
  Index worker_floats() const {
    return round_up(points_ * (point_stride() + block_size_ * gemm_.panel_width()), 16);
  }

  Corner corner_of(Index patch) const {
    const Index across = ceil_div(window_.x.output, m_);
    const Index down = ceil_div(window_.y.output, m_);
    return {patch / (across * down), patch / across % down * m_, patch % across * m_};
  }

  void transform_weights(const float* weights, float* into, int threads) const {
    const Index width = gemm_.panel_width();
    const Index channels = window_.channels;
    parallel_ranges(threads, panels_ * channels, [&](Index begin, Index end) {
      alignas(64) std::array<float, 9 * max_panel_width> taps;
      for (Index at = begin; at < end; ++at) {
        const Index panel = at / channels;
        source_.gather(weights, panel * width, std::min(width, filters_ - panel * width), at % channels,
                       taps.data(), width, width);
        transforms_.weights(taps.data(), width, into + panel * gemm_.packed_floats() + at % channels * width,
                            channels * width);
      }
    });
  }

  void transform_patch(const KernelArgs& args, Index patch, float* into) const {
    const Corner corner = corner_of(patch);
    std::array<const float*, 36> pixels;
    auto* pixel = pixels.begin();
    for (Index row = 0; row < m_ + 2; ++row) {
      for (Index column = 0; column < m_ + 2; ++column) {
        const Index y = window_.y.source(corner.y, row);
        const Index x = window_.x.source(corner.x, column);
        const bool inside = y >= 0 && y < window_.y.input && x >= 0 && x < window_.x.input;
        *pixel++ = inside
                       ? args.input<float>(0) +
                             ((corner.image * window_.y.input + y) * window_.x.input + x) * window_.channels
                       : zeros_.data();
      }
    }
    transforms_.input(pixels.data(), window_.channels, into, point_stride());
  }

  void finish_panel(const KernelArgs& args, Index first, Index count, Index panel, float* inputs,
                    const float* weights) const {
    float* products = inputs + points_ * point_stride();

    for (Index point = 0; point < points_; ++point)
      gemm_.multiply({inputs + point * point_stride(), weights, nullptr, products}, 0, count, point);

    const Index filter = panel * gemm_.panel_width();
    const Index filters = std::min(gemm_.panel_width(), filters_ - filter);
    const Index line = window_.x.output;
    for (Index i = 0; i < count; ++i) {
      const Corner corner = corner_of(first + i);
      const Index pixel = (corner.image * window_.y.output + corner.y) * line + corner.x;
      const Index height = std::min(m_, window_.y.output - corner.y);
      const Index width = std::min(m_, line - corner.x);
      transforms_.output(products + i * gemm_.shape().c_stride, gemm_.panel_width(), filters, height, width,
                         line, advanced(epilogue_.finish(args, 0), pixel, filter),
                         args.output<float>() + pixel * filters_ + filter, filters_);
      for (Index y = 0; y < height; ++y)
        epilogue_.run_rest(args, {0, pixel + y * line, width, filter, filters});
    }
  }

  PlanarWindow window_;
  Epilogue epilogue_;
  Filters source_;
  WinogradTransforms transforms_;
  Index m_;
  Index points_;
  Index filters_;
  Index panels_;
  Index patches_;
  int threads_;
  Gemm gemm_;
  std::vector<float> zeros_;  // a pixel of padding
  Tensor weights_;
  Index blocks_ = 1;
  Index block_size_ = 1;
  Index shares_ = 1;
};

}  // namespace

std::optional<Kernel> prepare_winograd(KernelRequest& request, const PlanarWindow& window) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const Operand& weight = request.inputs[1];
  if (!is_plain(window.y) || !is_plain(window.x) || request.attribute<Index>("groups") != 1) {
    return std::nullopt;
  }
  const Index m = choose_patch_size(window, weight.sizes[0], weight.constant.defined());
  if (m == 0) return std::nullopt;

  request.outputs[0].require_order(window.channels_last);
  std::optional<Epilogue> epilogue =
      Epilogue::make(request, window.channels_last, {}, patch_count(window, 1), weight.sizes[0]);
  if (!epilogue) return std::nullopt;
  request.inputs[0].require_order(window.channels_last);
  const WinogradConvolution convolution(request, window, std::move(*epilogue), m);
  return Kernel{convolution, convolution.scratch_bytes()};
}

}  // namespace engine::simd
