#include "engine/core/parallel.hpp"
#include "ops/gathering.hpp"
#include "ops/layout.hpp"
#include "simd/isa/microkernels.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// For slices too short for a vector. A few lines, `from` and `to` apart, share each offset and weight.
template <Index Count>
void blend_lines(const Blend blend, Index from, Index to) {
  for (Index point = 0; point < blend.points; ++point) {
    std::array<float, Count> sums{};
    for (Index term = 0; term < blend.terms; ++term) {
      const float* x = blend.x + blend.offsets[term * blend.points + point];
      const float weight = blend.weights[term * blend.weights_stride + point];
      for (Index i = 0; i < Count; ++i) sums[i] += weight * x[i * from];
    }
    for (Index i = 0; i < Count; ++i) blend.y[point * blend.width + i * to] = sums[i];
  }
}

constexpr std::array line_blenders{blend_lines<1>, blend_lines<2>, blend_lines<3>, blend_lines<4>};

}  // namespace

std::optional<Kernel> prepare_weighted_gather(KernelRequest& request) {
  for (Operand& input : std::span(request.inputs).subspan(1)) input.require_contiguous();
  const Operand& indices = request.inputs[1];
  const Lines lines = require_gathered_lines(request, std::ssize(indices.sizes) - 1);
  const Index terms = indices.sizes[0];
  const Index points = indices.count() / terms;
  const int threads = threads_for(request.outputs[0].count() * terms, request.threads);
  // A task finds the offsets for a block of the points once, and takes them past its part of the outer axes.
  const Index block =
      std::clamp<Index>(2048 / terms, 1, lines.outer < threads ? ceil_div(points, threads) : points);
  const Index blocks = ceil_div(points, block);
  const Index parts = threads == 1 ? 1 : std::min(lines.outer, ceil_div(Index{4} * threads, blocks));
  const auto run = [=, is_wide = indices.dtype == DType::int64,
                    blend_slices = microkernels().blend](const KernelArgs& args) {
    parallel_for(threads, parts * blocks, [&](Index task, int worker) {
      const Index first = task % blocks * block;
      const Index count = std::min(block, points - first);
      Index* offsets = static_cast<Index*>(args.scratch) + worker * terms * block;
      const auto locate = [=](const auto* given) {
        for (Index term = 0; term < terms; ++term) {
          for (Index i = 0; i < count; ++i)
            offsets[term * count + i] =
                checked_index(given[term * points + first + i], lines.length) * lines.inner;
        }
      };
      is_wide ? locate(args.input<std::int64_t>(1)) : locate(args.input<std::int32_t>(1));
      const Index end = lines.outer * (task / blocks + 1) / parts;
      for (Index outer = lines.outer * (task / blocks) / parts, step = 1; outer < end; outer += step) {
        const Blend blend{args.input<float>(0) + outer * lines.length * lines.inner,
                          offsets,
                          args.input<float>(2) + first,
                          points,
                          terms,
                          count,
                          lines.inner,
                          args.output<float>() + (outer * points + first) * lines.inner};
        if (lines.inner == 1) step = std::min<Index>(end - outer, std::ssize(line_blenders));
        lines.inner == 1                           ? line_blenders[step - 1](blend, lines.length, points)
        : lines.inner <= std::ssize(line_blenders) ? line_blenders[lines.inner - 1](blend, 1, 1)
                                                   : blend_slices(blend);
      }
    });
  };
  return Kernel{run, threads * terms * block * Index{sizeof(Index)}};
}

}  // namespace engine::simd
