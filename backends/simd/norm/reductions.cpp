#include <numeric>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "simd/isa/wide_kernels.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

/// Blocks are summed apart and then in order, so the result does not depend on the threads.
std::optional<Kernel> prepare_sum_of_squares(KernelRequest& request) {
  Operand& input = request.inputs[0];
  input.require_order(memory_order(input.strides));
  static constexpr Index block = 1 << 14;
  const Index count = input.count();
  const Index blocks = ceil_div(count, block);
  const auto run = [=, kernels = &microkernels(),
                    threads = threads_for(count / 2, request.threads)](const KernelArgs& args) {
    auto* sums = static_cast<double*>(args.scratch);
    parallel_ranges(threads, blocks, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        sums[i] =
            kernels->sum_of_squares(args.input<float>(0) + i * block, std::min(block, count - i * block));
    });
    *args.output<float>() = static_cast<float>(std::accumulate(sums, sums + blocks, 0.0));
  };
  return Kernel{run, blocks * Index{sizeof(double)}};
}

std::optional<Kernel> prepare_line_loop(KernelRequest& request) {
  const op::Id id = request.op().id;
  if (request.inputs.size() != 1 || request.steps.size() != 1) return std::nullopt;
  const DType dtype = request.inputs[0].dtype;
  const bool has_microkernel =
      dtype == DType::float32 && (id == op::sum || id == op::mean || id == op::amax || id == op::amin);
  const StripLoop loop = has_microkernel ? nullptr : wide_kernels().line_loop(id, dtype);
  return loop != nullptr ? std::optional(line_kernel(request, loop)) : std::nullopt;
}

/// If there are too few results to go round, or several runs of reduced axes, parts are reduced first.
std::optional<Kernel> prepare_reduction(KernelRequest& request) {
  const Microkernels* kernels = &microkernels();
  const Ints axes = sorted_axes(request.inputs[0].sizes, request.attribute(attr::axes));
  const Lines lines = require_reduced_lines(request, axes, kernels->lanes);
  const op::Id id = request.op().id;
  const Combine combine = id == op::amax ? Combine::max : id == op::amin ? Combine::min : Combine::sum;
  const float divisor = id == op::mean ? static_cast<float>(lines.leading * lines.length) : 1;
  constexpr Index strip = 256;
  const Index strips = ceil_div(lines.inner, strip);
  const Index results = lines.outer * lines.inner;
  const int threads = threads_for(request.inputs[0].count(), request.threads);
  const Index tasks = lines.leading * lines.outer * strips;
  const Index cuts = threads == 1 || tasks >= Index{2} * threads
                         ? 1
                         : std::min(ceil_div(Index{4} * threads, tasks), ceil_div(lines.length, 64));
  const Index parts = lines.leading * cuts;
  const auto run = [=](const KernelArgs& args) {
    float* partial = parts == 1 ? args.output<float>() : static_cast<float*>(args.scratch);
    const auto reduce_part = [&](Index part, Index begin, Index end) {
      const Index first = lines.length * (part % cuts) / cuts;
      const Index length = lines.length * (part % cuts + 1) / cuts - first;
      const float* in =
          args.input<float>(0) + (part / cuts * lines.outer * lines.length + first) * lines.inner;
      const float share = parts == 1 ? divisor : 1;
      if (lines.inner == 1)
        return kernels->reduce_rows(combine, in + begin * lines.length, end - begin, lines.length, length,
                                    share, partial + part * results + begin);
      for (Index task = begin; task < end; ++task) {
        const Index outer = strips == 1 ? task : task / strips;
        const Index column = (task - outer * strips) * strip;
        kernels->reduce(combine, in + outer * lines.length * lines.inner + column, length, lines.inner,
                        std::min(strip, lines.inner - column), share,
                        partial + part * results + outer * lines.inner + column);
      }
    };
    parallel_ranges(threads, tasks * cuts, [&](Index begin, Index end) {
      const Index each = lines.outer * strips;
      for (Index part = begin / each; part * each < end; ++part)
        reduce_part(part, std::max<Index>(begin - part * each, 0), std::min(end - part * each, each));
    });
    if (parts > 1) kernels->reduce(combine, partial, parts, results, results, divisor, args.output<float>());
  };
  return Kernel{run, parts == 1 ? 0 : parts * results * Index{sizeof(float)}};
}

}  // namespace engine::simd
