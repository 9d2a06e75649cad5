// A task computes one panel of the pointwise convolution for a band of lines, and slides the depthwise window
// over it while it is in the cache. Neighbouring bands both compute the lines that they share.
#include <fmt/core.h>

#include <cmath>
#include "engine/core/parallel.hpp"
#include "simd/conv/planar.hpp"
#include "simd/fusions.hpp"
#include "simd/gemm/epilogue.hpp"
#include "simd/gemm/gemm.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

class ExpandedDepthwise {
 public:
  enum Role : std::uint8_t { images, depthwise, pointwise, bias };

  ExpandedDepthwise(const KernelRequest& request, PlanarWindow window, Epilogue epilogue)
      : window_(std::move(window)),
        epilogue_(std::move(epilogue)),
        channels_(request.outputs[0].sizes[1]),
        gemm_({.columns = channels_,
               .segment_depth = window_.channels,
               .a = {.stride = window_.channels},
               .b_depth_stride = request.inputs[pointwise].strides[1],
               .b_column_stride = request.inputs[pointwise].strides[0],
               .c_stride = kernels_->gemm.panel_width(channels_)}),
        limits_{.low = static_cast<float>(request.attribute(lowest_key)),
                .high = static_cast<float>(request.attribute(highest_key))},
        takes_silu_(request.attribute(silu_key)),
        threads_(threads_for(request.outputs[0].count() * 8, request.threads)) {
    limits_.clamps = !std::isinf(limits_.low) || !std::isinf(limits_.high);
    cut_into_bands();
    const Tensor& constant = request.inputs[pointwise].constant;
    if (!constant.defined()) return;
    packed_ = request.weights->get(constant, fmt::format("pointwise panels of {}", gemm_.panel_width()), [&] {
      Tensor packed = Tensor::empty({gemm_.packed_floats()});
      parallel_for(threads_, gemm_.panels(), [&](Index panel, int) {
        gemm_.pack_panel(static_cast<const float*>(constant.data()), panel,
                         static_cast<float*>(packed.data()));
      });
      return packed;
    });
  }

  Index scratch_bytes() const { return threads_ * worker_floats_ * Index{sizeof(float)}; }

  void operator()(const KernelArgs& args) const {
    parallel_for(threads_, window_.images * bands_ * gemm_.panels(), [&](Index task, int worker) {
      const Index band = task / gemm_.panels();
      run_band(args, band / bands_, band % bands_, task % gemm_.panels(),
               static_cast<float*>(args.scratch) + worker * worker_floats_);
    });
  }

 private:
  void cut_into_bands() {
    const WindowAxis& y = window_.y;
    const Index line = window_.x.input * gemm_.panel_width();
    const Index reach = (y.kernel - 1) * y.dilation + 1;
    const Index fitting = std::max(second_level_cache_floats() / 3 / line, 4 * reach);
    bands_ = std::min(ceil_div(y.input, fitting), y.output);
    const auto is_balanced = [&](Index tasks) {
      return tasks % threads_ == 0 || tasks >= Index{4} * threads_;
    };
    while (!is_balanced(window_.images * bands_ * gemm_.panels()) &&
           (bands_ + 1) * 2 * reach <= y.output * y.stride)
      ++bands_;
    bands_ = std::min(bands_, y.output);
    const Index lines = std::min(y.input, (ceil_div(y.output, bands_) - 1) * y.stride + reach);
    worker_floats_ = gemm_.scratch_floats() + round_up(lines * line, line_floats);
  }

  void run_band(const KernelArgs& args, Index image, Index band, Index panel, float* scratch) const {
    const Index begin = window_.y.output * band / bands_;
    const Index end = window_.y.output * (band + 1) / bands_;
    const Index first_line = std::clamp<Index>(window_.y.source(begin, 0), 0, window_.y.input);
    WindowAxis y = window_.y;  // as the band sees it
    y.input = std::clamp(y.source(end - 1, y.kernel - 1) + 1, first_line, y.input) - first_line;
    y.pad_before += first_line;

    float* expanded = scratch + gemm_.scratch_floats();
    expand(args, (image * window_.y.input + first_line) * window_.x.input, y.input * window_.x.input, panel,
           scratch, expanded);
    const Index channel = panel * gemm_.panel_width();
    const Index first_pixel = (image * y.output + begin) * window_.x.output;
    for (Index row = begin, pixel = first_pixel; row < end; ++row, pixel += window_.x.output) {
      kernels_->depthwise({.image = expanded,
                           .y = &y,
                           .x = &window_.x,
                           .row = row,
                           .channels = gemm_.columns_of(panel),
                           .image_pitch = gemm_.panel_width(),
                           .pitch = channels_,
                           .weights = args.input<float>(depthwise) + channel,
                           .tap_pitch = channels_,
                           .counts_padding = false,
                           .output = args.output<float>() + pixel * channels_ + channel,
                           .finish = advanced(epilogue_.finish(args, 0), pixel, channel)});
    }
    epilogue_.run_rest(args,
                       {0, first_pixel, (end - begin) * window_.x.output, channel, gemm_.columns_of(panel)});
  }

  void expand(const KernelArgs& args, Index first_pixel, Index pixels, Index panel, float* scratch,
              float* expanded) const {
    GemmOperands operands{args.input<float>(images) + first_pixel * window_.channels,
                          args.input<float>(pointwise), scratch, nullptr, limits_};
    operands.finish.bias = args.input<float>(bias);
    if (packed_.defined())
      std::tie(operands.b, operands.scratch) = std::pair(static_cast<const float*>(packed_.data()), nullptr);
    gemm_.multiply_into(expanded, operands, 0, pixels, panel);
    if (!takes_silu_) return;
    const Stream all{Stream::Kind::consecutive, 0, gemm_.panel_width(), 1};
    const std::array<ChainInstruction, 3> program{
        {{Opcode::load, all}, {Opcode::silu}, {Opcode::store, all}}};
    void* const operand = expanded;
    kernels_->chain(program, &operand, pixels, gemm_.columns_of(panel));
  }

  const Microkernels* kernels_ = &microkernels();
  PlanarWindow window_;
  Epilogue epilogue_;
  Index channels_;
  Gemm gemm_;
  Finish limits_;
  bool takes_silu_;
  int threads_;
  Index bands_ = 1;  // per image
  Index worker_floats_ = 0;
  Tensor packed_;
};

}  // namespace

std::optional<Kernel> prepare_expanded_depthwise(KernelRequest& request) {
  using enum ExpandedDepthwise::Role;
  const std::optional<PlanarWindow> window = PlanarWindow::of(request);
  if (!window || std::isnan(request.attribute(lowest_key)) || std::isnan(request.attribute(highest_key)))
    return std::nullopt;
  Operand& output = request.outputs[0];
  request.inputs[images].require_order(window->channels_last);
  request.inputs[depthwise].require_order(order_with_last(4, {0}));
  request.inputs[bias].require_contiguous();
  output.require_order(window->channels_last);
  std::optional<Epilogue> epilogue =
      Epilogue::make(request, window->channels_last, {}, output.count() / output.sizes[1], output.sizes[1]);
  if (!epilogue) return std::nullopt;
  const ExpandedDepthwise kernel(request, *window, std::move(*epilogue));
  return Kernel{kernel, kernel.scratch_bytes()};
}

}  // namespace engine::simd
