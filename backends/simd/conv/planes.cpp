// Windows over one channel at a time, for images with too few channels to fill a vector.
#include "engine/core/parallel.hpp"
#include "simd/conv/padding.hpp"
#include "simd/gemm/epilogue.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

constexpr Index max_plane_stride = 4;

bool has_few_channels(const PlanarWindow& window) {
  return window.channels * 2 <= std::min(microkernels().lanes, window.x.output);
}

/// The floats of a line that a row of outputs reads, if it is computed in whole vectors.
Index reach_of(const WindowAxis& x) { return padded_size(x) + (plane_overreach + 1) * x.stride; }

}  // namespace

std::optional<Kernel> prepare_plane_pool(KernelRequest& request, const PlanarWindow& window) {
  Operand& input = request.inputs[0];
  // The pool takes planes as they come, and leaves any conversion to its smaller result.
  const bool has_planes = input.strides.back() == 1 && window.x.input >= microkernels().lanes;
  if (window.x.stride > max_plane_stride || !(has_planes || has_few_channels(window))) return std::nullopt;
  // Its lines hold the padding, which a window may have far more of than pixels.
  if (padded_size(window.x) > 4 * window.x.input + 1024) return std::nullopt;
  if (!has_planes) input.require_contiguous();

  const bool is_max = request.op().id == op::max_pool;
  const bool counts_padding = !is_max && request.attribute(attr::count_padding);
  std::vector<float> counts;
  for (Index position = 0; !is_max && position < window.x.output; ++position) {
    const Taps taps(window.x, position);
    counts.push_back(static_cast<float>(counts_padding ? taps.padded : taps.end - taps.begin));
  }
  const Index pitch = round_up(reach_of(window.x) + (window.x.kernel - 1) * window.x.dilation, line_floats);
  const Index rows = std::clamp<Index>(4096 / pitch, 1, window.y.output);
  const Index blocks = ceil_div(window.y.output, rows);
  const Index tasks = window.images * window.channels * blocks;
  const int threads = threads_for(input.count(), request.threads);
  const Index ranges = std::min<Index>(tasks, threads == 1 ? 1 : 4 * threads);
  const auto run = [=, pool = is_max ? microkernels().max_pool_plane : microkernels().avg_pool_plane,
                    sizes = input.sizes, strides = input.strides](const KernelArgs& args) {
    parallel_for(threads, ranges, [&](Index range, int worker) {
      float* lines = static_cast<float*>(args.scratch) + worker * rows * pitch;
      std::fill_n(lines, rows * pitch, is_max ? -std::numeric_limits<float>::infinity() : 0);
      for (Index task = tasks * range / ranges; task < tasks * (range + 1) / ranges; ++task) {
        const Index plane = task / blocks;
        const Index first = task % blocks * rows;
        pool({args.input<float>(0) + offset_at(plane, sizes, strides, 2), strides[strides.size() - 2],
              &window.y, &window.x, first, std::min(rows, window.y.output - first), lines, pitch,
              counts.data(), counts_padding,
              args.output<float>() + (plane * window.y.output + first) * window.x.output});
      }
    });
  };
  return Kernel{run, threads * rows * pitch * Index{sizeof(float)}};
}

std::optional<Kernel> prepare_plane_convolution(KernelRequest& request, const PlanarWindow& window) {
  if (window.x.stride > max_plane_stride || !has_few_channels(window)) return std::nullopt;
  const Operand& input = request.inputs[0];
  request.inputs[1].require_contiguous();
  const std::optional<Epilogue> epilogue =
      Epilogue::make(request, order_with_last(input.sizes.size(), {}), {window.images, window.channels},
                     window.y.output, window.x.output, {.uses_registers = false});
  if (!epilogue) return std::nullopt;

  const Index planes = window.images * window.channels;
  const Index pitch = padded_size(window.x);
  const Index plane_floats = padded_size(window.y) * pitch;
  const Index floats = checked_add(checked_multiply(planes, plane_floats), reach_of(window.x));
  Ints strides{window.channels * plane_floats, plane_floats, pitch, 1};
  if (input.sizes.size() == 3) strides.erase(2);
  const Index rows = std::clamp<Index>(4096 / window.x.output, 1, window.y.output);
  const Index blocks = ceil_div(window.y.output, rows);
  const Index taps = window.y.kernel * window.x.kernel;
  const auto run =
      [=, copy = StridedCopy(input.sizes, input.strides, strides, sizeof(float), microkernels().copy_tile),
       convolve = microkernels().convolve_plane,
       threads =
           threads_for(request.outputs[0].count() * taps / 4, request.threads)](const KernelArgs& args) {
        auto* padded = static_cast<float*>(args.scratch);
        std::fill(padded + (Padding::is_needed(window) ? 0 : planes * plane_floats), padded + floats, 0.0F);
        copy(args.inputs[0], padded + window.y.pad_before * pitch + window.x.pad_before, threads);
        parallel_for(threads, planes * blocks, [&](Index task, int) {
          const Index plane = task / blocks;
          const Index first = task % blocks * rows;
          const Index count = std::min(rows, window.y.output - first);
          convolve({.y = &window.y,
                    .x = &window.x,
                    .first_row = first,
                    .rows = count,
                    .lines = padded + plane * plane_floats,
                    .line_pitch = pitch,
                    .weights = args.input<float>(1) + plane % window.channels * taps,
                    .output = epilogue->output(args, plane) + first * window.x.output});
          epilogue->run_rest(args, {plane, first, count, 0, window.x.output});
        });
      };
  return Kernel{run, checked_multiply(floats, sizeof(float))};
}

}  // namespace engine::simd
