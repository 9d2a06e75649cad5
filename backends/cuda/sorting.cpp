#include "cuda/kernels.hpp"
#include "ops/layout.hpp"

namespace engine::cuda {

using namespace detail;

Pointer Sort::add_calls(Gpu& gpu, KernelCalls& calls) const {
  Pointer from = Pointer::scratch();
  Pointer to = from + scratch_bytes() / 2;
  for (std::int64_t run = 1; run < length; std::swap(from, to)) {
    // An entry searches each of the runs that are merged, which for single entries is one comparison.
    const std::int64_t merged = run == 1 ? 128 : 8 * run;
    add_stage(calls, {gpu, "Merge", Fields(rows * length, divisor(length), run, merged, from, to),
                      blocks_for(rows * length)});
    run = merged;
  }
  return from;
}

Prepared prepare_top_indices(KernelRequest& request) {
  const std::int64_t length = require_axis_last(request);
  const Operand& x = request.inputs[0];
  Operand& output = request.outputs[0];
  output.require_order(
      order_with_last(x.sizes.size(), sorted_axes(x.sizes, {request.attribute(attr::axis)})));
  const Sort sort{x.count() / length, length};
  const std::int64_t k = output.count() / sort.rows;
  constexpr std::int64_t position = offsetof(Ranked, position);

  Gpu& gpu = Gpu::of(request);
  const Map keys{
      {x.count()},
      {{Pointer::input(0), x.dtype, {1}}},
      {{Pointer::scratch(), DType::uint64, {2}}, {Pointer::scratch() + position, DType::int64, {2}}},
      {request.attribute(attr::largest) ? "~sort_key(v0)" : "sort_key(v0)", "position"}};
  KernelCalls calls{keys.call(gpu)};
  const Map first{.sizes = {sort.rows, k},
                  .inputs = {{sort.add_calls(gpu, calls) + position, DType::int64, {2 * length, 2}}},
                  .outputs = {{Pointer::output(), DType::int64, {k, 1}}},
                  .results = {"v0 % setting"},
                  .setting = length};
  add_stage(calls, first.call(gpu));
  return kernel_of(calls, sort.scratch_bytes());
}

}  // namespace engine::cuda
