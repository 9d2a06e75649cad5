// A convolution is a matrix product whose rows are output pixels. With the channels last, each line of a
// pixel's window is a run of memory, so the tiles read the image in place and no patch matrix is built.
#include "core/integers.hpp"

#include "engine/core/parallel.hpp"
#include "simd/conv/filters.hpp"
#include "simd/conv/padding.hpp"
#include "simd/conv/planar.hpp"
#include "simd/gemm/compact.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// A few filters would leave most lanes of a tile idle, so the depth fills them instead.
Products dot_products(KernelRequest& request, const GemmShape& shape, const Epilogue& epilogue) {
  request.inputs[1].require_order(order_with_last(request.inputs[1].sizes.size(), {1}));
  static constexpr Index piece = 256;
  const Index pieces = ceil_div(shape.a.per_line, piece);
  const int threads = threads_for(shape.rows * shape.depth() / 8, request.threads);
  return [=, kernels = &microkernels()](const KernelArgs& args, const float* images) {
    const RowMap& map = shape.a;
    parallel_for(threads, shape.rows / map.per_line * pieces, [&](Index task, int) {
      const Index line = task / pieces;
      const Index x = task % pieces * piece;
      const Index row = line * map.per_line + x;
      const Index rows = std::min(piece, map.per_line - x);
      const float* pixels = images + line / map.lines_per_image * map.image_stride +
                            line % map.lines_per_image * map.line_stride + x * map.stride;
      float* sums = args.output<float>() + row * shape.columns;
      for (Index filter = 0; filter < shape.columns; ++filter)
        kernels->dot_rows({pixels, map.stride, args.input<float>(1) + filter * shape.depth(),
                           shape.segment_depth, shape.segments, shape.columns},
                          rows, sums + filter);
      kernels->finish_rows(sums, rows, shape.columns, advanced(epilogue.finish(args, 0), row, 0));
      epilogue.run_rest(args, {0, row, rows, 0, shape.columns});
    });
  };
}

}  // namespace

std::optional<Kernel> prepare_conv(KernelRequest& request) {
  const std::optional<PlanarWindow> window = PlanarWindow::of(request);
  if (!window) return std::nullopt;
  const auto& [y, x, images, channels, channels_last] = *window;
  Operand& input = request.inputs[0];
  const Operand& weight = request.inputs[1];
  const auto groups = request.attribute(attr::groups);
  if (std::optional<Kernel> kernel = prepare_small_groups(request, *window)) return kernel;
  const Index lanes = microkernels().lanes;
  const bool has_few_filters =
      groups == 1 && weight.sizes[0] * 4 <= lanes && channels >= lanes && !is_half(weight.dtype);
  if (std::optional<Kernel> kernel = has_few_filters ? std::nullopt : prepare_winograd(request, *window))
    return kernel;

  const Index filters = weight.sizes[0] / groups;
  const Index rows = images * y.output * x.output;
  Operand& output = request.outputs[0];
  has_few_filters ? output.require_order(channels_last) : output.allow_row_gaps(channels_last);
  std::optional<Epilogue> epilogue =
      Epilogue::make(request, channels_last, {groups}, rows, filters, {.planes_inside_rows = true});
  if (!epilogue) return std::nullopt;

  std::optional<Padding> padding;
  if (Padding::is_needed(*window)) padding.emplace(*window, input, channels, request.threads);
  const Index pixel = padding ? channels : window->require_pixels(input);
  const Index line = padded_size(x) * pixel;

  const bool taps_adjoin = groups == 1 && x.dilation == 1 && pixel == channels;
  GemmShape shape{.rows = rows,
                  .columns = filters,
                  .segments = {},
                  .segment_depth = weight.sizes[1] * (taps_adjoin ? x.kernel : 1),
                  .a = {x.stride * pixel, x.output, y.stride * line, y.output, padded_size(y) * line},
                  .c_stride = epilogue->output_stride()};
  for (Index ky = 0; ky < y.kernel; ++ky) {
    // On a low image, much of the work of the first and the last taps would be on padding.
    const auto [top, bottom] = outputs_under(y, ky);
    for (Index kx = 0; kx < (taps_adjoin ? 1 : x.kernel); ++kx) {
      shape.segments.push_back(ky * y.dilation * line + kx * x.dilation * pixel);
      if (!is_half(weight.dtype))
        shape.segment_rows.emplace_back(top * x.output, rows - (y.output - bottom) * x.output);
    }
  }

  if (has_few_filters) return with_padding(padding, 0, dot_products(request, shape, *epilogue));

  // The depth runs over the taps and then the channels.
  const auto pack = [source = Filters(weight), depth = weight.sizes[1]](const Gemm& gemm, const float* b,
                                                                        Index panel, float* packed) {
    const Index first = panel * gemm.panel_width();
    const Index width = gemm.packed_width(panel);
    for (Index channel = 0; channel < depth; ++channel)
      source.gather(b, first, gemm.columns_of(panel), channel,
                    packed + first * gemm.shape().depth() + channel * width, width, depth * width);
  };
  const Packing packing =
      is_half(weight.dtype) ? half_packing(request, WeightMatrix::of_filters(weight), shape) : Packing{pack};
  Contraction contraction(request, std::move(shape),
                          {{groups}, {weight.sizes[1]}, {filters * weight.strides[0]}}, std::move(*epilogue),
                          packing);

  const Index scratch_bytes = contraction.scratch_bytes();
  return with_padding(padding, scratch_bytes, std::bind_front(&Contraction::run, std::move(contraction)));
}

}  // namespace engine::simd
