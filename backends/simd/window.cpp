#include "engine/core/parallel.hpp"
#include "simd/epilogue.hpp"
#include "simd/kernels.hpp"
#include "simd/planar.hpp"

namespace engine::simd {
namespace {

/// Runs `function` on each output row, and the request's other steps after it.
std::optional<Kernel> prepare_rows(KernelRequest& request, WindowFunction function, bool counts_padding) {
  const std::optional<PlanarWindow> window = PlanarWindow::of(request);
  if (!window) return std::nullopt;
  request.inputs[0].require_order(window->channels_last);
  request.outputs[0].require_order(window->channels_last);
  const Index lines = window->images * window->y.output;
  const std::optional<Epilogue> epilogue =
      Epilogue::make(request, window->channels_last, {}, lines * window->x.output, window->channels);
  if (!epilogue) return std::nullopt;

  const bool has_weights = request.steps[0].inputs.size() == 2;
  const int threads = threads_for(request.outputs[0].count() * 2, request.threads);
  return Kernel{[=, window = *window, epilogue = *epilogue](const KernelArgs& args) {
    const Index width = window.x.output;
    parallel_ranges(threads, lines, [&](Index begin, Index end) {
      for (Index line = begin; line < end; ++line) {
        function({.image = args.input<float>(0) +
                           line / window.y.output * window.y.input * window.x.input * window.channels,
                  .y = &window.y,
                  .x = &window.x,
                  .row = line % window.y.output,
                  .channels = window.channels,
                  .weights = has_weights ? args.input<float>(1) : nullptr,
                  .counts_padding = counts_padding,
                  .output = args.output<float>() + line * width * window.channels,
                  .finish = advanced(epilogue.finish(args, 0), line * width, 0)});
        epilogue.run_rest(args, {0, line * width, width, 0, window.channels});
      }
    });
  }};
}

}  // namespace

std::optional<Kernel> prepare_depthwise(KernelRequest& request) {
  Operand& weight = request.inputs[1];
  weight.require_order(detail::order_with_last(weight.sizes.size(), {0}));
  return prepare_rows(request, microkernels().depthwise, false);
}

std::optional<Kernel> prepare_pool(KernelRequest& request) {
  if (request.op().name == "max_pool") return prepare_rows(request, microkernels().max_pool, false);
  return prepare_rows(request, microkernels().avg_pool, request.attribute<bool>("count_padding"));
}

}  // namespace engine::simd
