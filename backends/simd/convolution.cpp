// A convolution is a matrix product whose rows are output pixels. With the channels last, each line of a
// pixel's window is a run of memory, so the tiles read the image in place and no patch matrix is built.
#include "core/integers.hpp"
#include "core/tensor_access.hpp"
#include "simd/contraction.hpp"
#include "simd/kernels.hpp"
#include "simd/planar.hpp"

namespace engine::simd {

using namespace detail;

namespace {

Index padded_size(const WindowAxis& axis) { return axis.pad_before + axis.input + axis.pad_after; }

/// Copies images of any layout into a channels-last frame of zeros, so that no window needs a bounds check.
class Padding {
 public:
  Padding(const PlanarWindow& window, const Operand& input, int threads)
      : window_(window),
        line_(padded_size(window.x) * window.channels),
        threads_(threads),
        copy_(make_copy(input)) {}

  Index bytes() const { return byte_size({DType::float32, {window_.images, padded_size(window_.y), line_}}); }

  void operator()(const float* input, float* padded) const {
    const Index first = window_.y.pad_before * line_ + window_.x.pad_before * window_.channels;
    const Index inside = window_.x.input * window_.channels;
    float* gap = padded;
    for (Index image = 0; image < window_.images; ++image) {
      for (Index y = 0; y < window_.y.input; ++y) {
        float* start = padded + (image * padded_size(window_.y) + y) * line_ + first;
        std::fill(gap, start, 0.0F);
        gap = start + inside;
      }
    }
    std::fill(gap, padded + window_.images * padded_size(window_.y) * line_, 0.0F);
    copy_(input, padded + first, threads_);
  }

 private:
  StridedCopy make_copy(const Operand& input) const {
    Ints strides{padded_size(window_.y) * line_, 1, line_, window_.channels};
    if (input.sizes.size() == 3) strides.erase(2);
    return {input.sizes, input.strides, strides, sizeof(float)};
  }

  PlanarWindow window_;
  Index line_;
  int threads_;
  StridedCopy copy_;
};

}  // namespace

std::optional<Kernel> prepare_conv(KernelRequest& request) {
  const std::optional<PlanarWindow> window = PlanarWindow::of(request);
  if (!window) return std::nullopt;
  const auto& [y, x, images, channels, channels_last] = *window;
  Operand& input = request.inputs[0];
  Operand& weight = request.inputs[1];
  const auto groups = request.attribute<Index>("groups");
  if (groups == channels && weight.sizes[0] == channels && groups > 1) return prepare_depthwise(request);
  if (std::optional<Kernel> kernel = prepare_winograd(request, *window)) return kernel;

  const Index filters = weight.sizes[0] / groups;
  const Index rows = images * y.output * x.output;
  request.outputs[0].require_order(channels_last);
  std::optional<Epilogue> epilogue = Epilogue::make(request, channels_last, {groups}, rows, filters, true);
  if (!epilogue) return std::nullopt;

  std::optional<Padding> padding;
  if (padded_size(y) > y.input || padded_size(x) > x.input) {
    padding.emplace(*window, input, request.threads);
  } else {
    input.require_order(channels_last);
  }

  const Index line = padded_size(x) * channels;
  const Index depth = weight.count() / weight.sizes[0];
  const bool taps_adjoin = groups == 1 && x.dilation == 1;
  GemmShape shape{.rows = rows,
                  .columns = filters,
                  .segments = {},
                  .segment_depth = weight.sizes[1] * (taps_adjoin ? x.kernel : 1),
                  .a = {x.stride * channels, x.output, y.stride * line, y.output, padded_size(y) * line},
                  .b_depth_stride = 1,
                  .b_column_stride = depth,
                  .c_stride = epilogue->output_stride()};
  for (Index ky = 0; ky < y.kernel; ++ky) {
    for (Index kx = 0; kx < (taps_adjoin ? 1 : x.kernel); ++kx)
      shape.segments.push_back(ky * y.dilation * line + kx * x.dilation * channels);
  }

  // The depth runs over the taps and then the channels, so the weight is wanted channels-last too.
  if (!weight.constant.defined()) weight.require_order(channels_last);
  const auto reordered_weight = [&] {
    return with_strides(weight.constant, strides_in_order(weight.sizes, window->channels_last),
                        request.threads);
  };
  Contraction contraction(request, std::move(shape), {{groups}, {weight.sizes[1]}, {filters * depth}},
                          std::move(*epilogue), reordered_weight);
  const Index padding_offset = contraction.scratch_bytes();
  const Index scratch_bytes = padding_offset + (padding ? padding->bytes() : 0);
  return Kernel{[=, contraction = std::move(contraction)](const KernelArgs& args) {
                  if (!padding) return contraction.run(args, args.input<float>(0));
                  auto* padded =
                      reinterpret_cast<float*>(static_cast<std::byte*>(args.scratch) + padding_offset);
                  (*padding)(args.input<float>(0), padded);
                  contraction.run(args, padded);
                },
                scratch_bytes};
}

}  // namespace engine::simd
