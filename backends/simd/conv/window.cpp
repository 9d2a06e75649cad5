#include "engine/core/parallel.hpp"
#include "simd/conv/planar.hpp"
#include "simd/gemm/epilogue.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// Runs `function` on each output row, and the request's other steps after it.
std::optional<Kernel> prepare_rows(KernelRequest& request, WindowFunction function, bool counts_padding) {
  const std::optional<PlanarWindow> window = PlanarWindow::of(request);
  if (!window) return std::nullopt;
  const Index image_pitch = window->require_pixels(request.inputs[0]);
  const bool has_weights = request.steps[0].inputs.size() == 2;
  request.outputs[0].allow_row_gaps(window->channels_last);
  const Index lines = window->images * window->y.output;
  const std::optional<Epilogue> epilogue =
      Epilogue::make(request, window->channels_last, {}, lines * window->x.output, window->channels);
  if (!epilogue) return std::nullopt;

  const Index pitch = epilogue->output_stride();
  const Index group = has_weights ? request.inputs[1].sizes[1] : 1;
  const int threads = threads_for(request.outputs[0].count() * 2 * group, request.threads);
  return Kernel{[=, window = *window, epilogue = *epilogue](const KernelArgs& args) {
    const Index width = window.x.output;
    parallel_ranges(threads, lines, [&](Index begin, Index end) {
      for (Index line = begin; line < end; ++line) {
        function({.image = args.input<float>(0) +
                           line / window.y.output * window.y.input * window.x.input * image_pitch,
                  .y = &window.y,
                  .x = &window.x,
                  .row = line % window.y.output,
                  .channels = window.channels,
                  .image_pitch = image_pitch,
                  .pitch = pitch,
                  .weights = has_weights ? args.input<float>(1) : nullptr,
                  .tap_pitch = window.channels,
                  .counts_padding = counts_padding,
                  .output = args.output<float>() + line * width * pitch,
                  .finish = advanced(epilogue.finish(args, 0), line * width, 0),
                  .group = group});
        epilogue.run_rest(args, {0, line * width, width, 0, window.channels});
      }
    });
  }};
}

}  // namespace

std::optional<Kernel> prepare_small_groups(KernelRequest& request, const PlanarWindow& window) {
  Operand& weight = request.inputs[1];
  const Index group = weight.sizes[1];
  const Index lanes = microkernels().lanes;
  const bool fits_strips = lanes % group == 0 && window.channels >= lanes && window.x.kernel == 3 &&
                           window.x.stride <= 2 && window.x.dilation == 1;
  if (weight.sizes[0] == window.channels && group == 1 && weight.dtype == DType::float32) {
    if (std::optional<Kernel> kernel = prepare_plane_convolution(request, window)) return kernel;
  }
  if (weight.sizes[0] != window.channels || group == window.channels || (group > 1 && !fits_strips))
    return std::nullopt;
  weight.require_order(detail::order_with_last(weight.sizes.size(), {0}));
  return prepare_rows(request, group == 1 ? microkernels().depthwise : microkernels().grouped, false);
}

std::optional<Kernel> prepare_pool(KernelRequest& request) {
  const std::optional<PlanarWindow> window = PlanarWindow::of(request);
  if (std::optional<Kernel> kernel = window ? prepare_plane_pool(request, *window) : std::nullopt)
    return kernel;
  if (request.op().id == op::max_pool) return prepare_rows(request, microkernels().max_pool, false);
  return prepare_rows(request, microkernels().avg_pool, request.attribute(attr::count_padding));
}

std::optional<Kernel> prepare_pool_gradient(KernelRequest& request) {
  const std::optional<PlanarWindow> window = PlanarWindow::of(request);
  if (!window) return std::nullopt;
  const bool is_max = request.op().id == op::max_pool_gradient;
  for (const std::size_t input : request.steps[0].inputs)
    request.inputs[input].require_order(window->channels_last);
  request.outputs[0].require_order(window->channels_last);
  const std::optional<Epilogue> epilogue =
      Epilogue::make(request, window->channels_last, {}, window->images * window->y.input * window->x.input,
                     window->channels, {.uses_registers = false});
  if (!epilogue) return std::nullopt;
  const auto halves = [](const detail::WindowAxis& axis) {
    return axis.kernel == 2 && axis.stride == 2 && axis.dilation == 1 && axis.pad_before == 0 &&
           axis.input == 2 * axis.output;
  };
  const bool is_tiled = is_max && halves(window->y) && halves(window->x);
  const WindowGradientFunction function = is_tiled ? microkernels().tiled_max_pool_gradient
                                          : is_max ? microkernels().max_pool_gradient
                                                   : microkernels().avg_pool_gradient;
  const bool counts_padding = !is_max && request.attribute(attr::count_padding);
  const int threads = threads_for(request.outputs[0].count(), request.threads);
  return Kernel{[=, window = *window](const KernelArgs& args) {
    const Index line = window.x.input * window.channels;
    parallel_for(threads, window.images, [&](Index image, int) {
      float* dx = args.output<float>() + image * window.y.input * line;
      // Lines are cleared just before a window first reaches them, so they are still in the cache.
      Index cleared = 0;
      const auto clear_to = [&](Index end) {
        end = std::clamp(end, cleared, window.y.input);
        if (!is_tiled) std::fill(dx + std::exchange(cleared, end) * line, dx + end * line, 0.0F);
      };
      Index finished = 0;
      const auto finish_to = [&](Index end) {
        end = std::clamp(end, finished, window.y.input);
        epilogue->run_rest(args, {0, (image * window.y.input + finished) * window.x.input,
                                  (end - finished) * window.x.input, 0, window.channels});
        finished = end;
      };
      for (Index row = 0; row < window.y.output; ++row) {
        clear_to(window.y.source(row, window.y.kernel - 1) + 1);
        const float* dy = args.input<float>(is_max ? 1 : 0) +
                          (image * window.y.output + row) * window.x.output * window.channels;
        function({is_max ? args.input<float>(0) + image * window.y.input * line : nullptr, &window.y,
                  &window.x, row, window.channels, counts_padding, dy, dx});
        clear_to(window.y.source(row + 1, 0));
        finish_to(window.y.source(row + 1, 0));
      }
      clear_to(window.y.input);
      finish_to(window.y.input);
    });
  }};
}

std::optional<Kernel> prepare_depthwise_weight_gradient(KernelRequest& request, const PlanarWindow& window) {
  for (Operand& input : request.inputs) input.require_order(window.channels_last);
  request.outputs[0].require_order(detail::order_with_last(request.outputs[0].sizes.size(), {0}));
  const Index weights = request.outputs[0].count();
  const Index lines = window.images * window.y.output;
  const Index splits = std::min<Index>(lines, 16);
  const int threads = threads_for(request.inputs[1].count() * 4, request.threads);
  const auto run = [=, kernels = &microkernels()](const KernelArgs& args) {
    auto* partial = static_cast<float*>(args.scratch);
    parallel_for(threads, splits, [&](Index split, int) {
      std::fill_n(partial + split * weights, weights, 0.0F);
      for (Index line = lines * split / splits; line < lines * (split + 1) / splits; ++line) {
        const float* image =
            args.input<float>(0) + line / window.y.output * window.y.input * window.x.input * window.channels;
        const float* dy = args.input<float>(1) + line * window.x.output * window.channels;
        kernels->depthwise_weight_gradient({image, &window.y, &window.x, line % window.y.output,
                                            window.channels, false, dy, partial + split * weights});
      }
    });
    kernels->reduce(Combine::sum, partial, splits, weights, weights, 1, args.output<float>());
  };
  return Kernel{run, splits * weights * Index{sizeof(float)}};
}

}  // namespace engine::simd
