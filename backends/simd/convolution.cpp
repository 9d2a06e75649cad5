// A convolution is a matrix product whose rows are output pixels. With the channels last, each line of a
// pixel's window is a run of memory, so the tiles read the image in place and no patch matrix is built.
#include "core/integers.hpp"

#include "simd/contraction.hpp"
#include "simd/filters.hpp"
#include "simd/kernels.hpp"
#include "simd/padding.hpp"
#include "simd/planar.hpp"

namespace engine::simd {

using namespace detail;

std::optional<Kernel> prepare_conv(KernelRequest& request) {
  const std::optional<PlanarWindow> window = PlanarWindow::of(request);
  if (!window) return std::nullopt;
  const auto& [y, x, images, channels, channels_last] = *window;
  Operand& input = request.inputs[0];
  const Operand& weight = request.inputs[1];
  const auto groups = request.attribute<Index>("groups");
  if (groups == channels && weight.sizes[0] == channels && groups > 1) return prepare_depthwise(request);
  if (std::optional<Kernel> kernel = prepare_winograd(request, *window)) return kernel;

  const Index filters = weight.sizes[0] / groups;
  const Index rows = images * y.output * x.output;
  request.outputs[0].require_order(channels_last);
  std::optional<Epilogue> epilogue = Epilogue::make(request, channels_last, {groups}, rows, filters, true);
  if (!epilogue) return std::nullopt;

  std::optional<Padding> padding;
  if (Padding::is_needed(*window)) {
    padding.emplace(*window, input, channels, request.threads);
  } else {
    input.require_order(channels_last);
  }

  const Index line = padded_size(x) * channels;

  const bool taps_adjoin = groups == 1 && x.dilation == 1;
  GemmShape shape{.rows = rows,
                  .columns = filters,
                  .segments = {},
                  .segment_depth = weight.sizes[1] * (taps_adjoin ? x.kernel : 1),
                  .a = {x.stride * channels, x.output, y.stride * line, y.output, padded_size(y) * line},

                  .c_stride = epilogue->output_stride()};
  for (Index ky = 0; ky < y.kernel; ++ky) {
    for (Index kx = 0; kx < (taps_adjoin ? 1 : x.kernel); ++kx)
      shape.segments.push_back(ky * y.dilation * line + kx * x.dilation * channels);
  }

  // The depth runs over the taps and then the channels.
  const auto pack = [source = Filters(weight), depth = weight.sizes[1]](const Gemm& gemm, const float* b,
                                                                        Index panel, float* packed) {
    const Index first = panel * gemm.panel_width();
    const Index width = gemm.packed_width(panel);
    for (Index channel = 0; channel < depth; ++channel)
      source.gather(b, first, gemm.columns_of(panel), channel,
                    packed + first * gemm.shape().depth() + channel * width, width, depth * width);
  };
  Contraction contraction(request, std::move(shape),
                          {{groups}, {weight.sizes[1]}, {filters * weight.strides[0]}}, std::move(*epilogue),
                          pack);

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
