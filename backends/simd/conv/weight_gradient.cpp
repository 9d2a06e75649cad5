// The gradient of a convolution's weight is a matrix product whose depth is the output pixels. A row of A is
// one tap of one channel, read in place across the images, and B is dy. Few weights give too few tasks, so
// the depth may be cut into splits too, whose results are then added.
#include <numeric>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "simd/conv/padding.hpp"
#include "simd/gemm/gemm.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

constexpr Index max_block_rows = 48 * max_tile_rows;

GemmShape product_shape(const PlanarWindow& window, const Operand& weight, Index groups, Index pixel) {
  const auto& [y, x, images, channels, channels_last] = window;
  const Index line = padded_size(x) * pixel;
  GemmShape shape{.rows = weight.count() / weight.sizes[0],
                  .columns = weight.sizes[0] / groups,
                  .segments = {},
                  .segment_depth = x.output,
                  .a = {x.dilation * pixel, x.kernel, y.dilation * line, y.kernel, 1},
                  .a_step = x.stride * pixel,
                  .b_depth_stride = weight.sizes[0],
                  .b_column_stride = 1,
                  .c_stride = microkernels().gemm.panel_width(weight.sizes[0] / groups)};
  for (Index image = 0; image < images; ++image) {
    for (Index row = 0; row < y.output; ++row)
      shape.segments.push_back((image * padded_size(y) + row * y.stride) * line);
  }
  return shape;
}

class WeightGradient {
 public:
  WeightGradient(const KernelRequest& request, const PlanarWindow& window, Index pixel)
      : groups_(request.attribute(attr::groups)),
        group_channels_(window.channels / groups_),
        weights_(request.outputs[0].count()),
        gemm_(product_shape(window, request.outputs[0], groups_, pixel)),
        blocks_(ceil_div(gemm_.shape().rows, max_block_rows)),
        threads_(threads_for(request.inputs[1].count() * std::min<Index>(gemm_.shape().rows, 1024) / 16,
                             request.threads)) {
    const Index tasks = groups_ * gemm_.panels() * blocks_;
    if (tasks < Index{8} * threads_)
      splits_ = std::min(threads_ / std::gcd(tasks, threads_), gemm_.max_splits());
  }

  Index scratch_bytes() const {
    return round_up(threads_ * worker_floats() + (splits_ > 1 ? splits_ * weights_ : 0), 16) *
           Index{sizeof(float)};
  }

  void run(const KernelArgs& args, const float* images) const {
    auto* scratch = static_cast<float*>(args.scratch);
    float* results = splits_ > 1 ? scratch + threads_ * worker_floats() : args.output<float>();
    const Ints grid{splits_, groups_, blocks_, gemm_.panels()};
    parallel_for(threads_, product(grid), [&](Index task, int worker) {
      const Ints at = digits(task, grid);
      run_block(images, args.input<float>(1), at[0], at[1], at[2], at[3], scratch + worker * worker_floats(),
                results + at[0] * weights_);
    });
    if (splits_ > 1)
      kernels_->reduce(Combine::sum, results, splits_, weights_, weights_, 1, args.output<float>());
  }

 private:
  Index worker_floats() const { return gemm_.scratch_floats() + max_block_rows * gemm_.panel_width(); }

  void run_block(const float* images, const float* dy, Index split, Index group, Index block, Index panel,
                 float* scratch, float* result) const {
    const Index rows = gemm_.shape().rows;
    const Index begin = rows * block / blocks_;
    const Index end = rows * (block + 1) / blocks_;
    const Index width = gemm_.panel_width();
    const Index first_filter = group * gemm_.shape().columns;
    float* sums = scratch + gemm_.scratch_floats();
    gemm_.multiply_into(
        sums, {images + group * group_channels_, dy + first_filter, scratch, nullptr, {}, split, splits_},
        begin, end, panel);
    kernels_->transpose(sums, width, end - begin, gemm_.columns_of(panel),
                        result + (first_filter + panel * width) * rows + begin, rows);
  }

  const Microkernels* kernels_ = &microkernels();
  Index groups_;
  Index group_channels_;
  Index weights_;
  Gemm gemm_;
  Index blocks_;
  int threads_;
  Index splits_ = 1;
};

}  // namespace

std::optional<Kernel> prepare_conv_weight_gradient(KernelRequest& request) {
  const std::optional<PlanarWindow> window = PlanarWindow::of(request);
  if (!window) return std::nullopt;
  const auto groups = request.attribute(attr::groups);
  if (groups > 1 && groups == window->channels && groups == request.outputs[0].sizes[0])
    return prepare_depthwise_weight_gradient(request, *window);

  if (std::optional<Kernel> kernel = prepare_winograd_weight_gradient(request, *window)) return kernel;

  request.inputs[1].require_order(window->channels_last);
  std::optional<Padding> padding;
  Index pixel = window->channels;
  if (Padding::is_needed(*window)) {
    if (pixel % 32 == 0) pixel += 16;  // or one channel of all the pixels would fall on a few cache sets
    padding.emplace(*window, request.inputs[0], pixel, request.threads);
  } else {
    request.inputs[0].require_order(window->channels_last);
  }
  const WeightGradient gradient(request, *window, pixel);
  return with_padding(padding, gradient.scratch_bytes(), std::bind_front(&WeightGradient::run, gradient));
}

}  // namespace engine::simd
