// Operators that only move floats. They keep the layout that they are given.
#include "core/fail.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "simd/isa/microkernels.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

std::optional<Kernel> prepare_assembly(KernelRequest& request) {
  return assembly_kernel(request, microkernels().copy_tile);
}

std::optional<Kernel> prepare_gather(KernelRequest& request) {
  Operand& input = request.inputs[0];
  Operand& indices = request.inputs[1];
  const auto axis = static_cast<Index>(Shape(input.sizes).axis(request.attribute(attr::axis)));
  if (!is_dense(input.sizes, input.strides)) {
    if (indices.count() * 8 <= input.sizes[axis]) return std::nullopt;  // the reference kernel needs no copy
    input.require_order(memory_order(input.strides));
  }
  indices.require_contiguous();

  // In memory the input is [outer, size, inner], and the indices' axes take the place of the middle one.
  const Index added = std::ssize(indices.sizes);
  Ints order;
  Index inner = 1;
  for (const Index each : memory_order(input.strides)) {
    inner = each == axis ? 1 : inner * input.sizes[each];
    for (Index i = 0; i < (each == axis ? added : 1); ++i)
      order.push_back(each <= axis ? each + i : each + added - 1);
  }
  request.outputs[0].require_order(order);

  const Index size = input.sizes[axis];
  const Index count = indices.count();
  const Index slices = request.outputs[0].count() / inner;
  const int threads = threads_for(slices * inner, request.threads);
  return Kernel{
      [=, is_wide = indices.dtype == DType::int64, copy = microkernels().copy_tile](const KernelArgs& args) {
        parallel_ranges(threads, slices, [&](Index begin, Index end) {
          const float* block = args.input<float>(0) + begin / count * size * inner;
          for (Index slice = begin, at = begin % count; slice < end; ++slice) {
            const Index index = is_wide ? args.input<std::int64_t>(1)[at] : args.input<std::int32_t>(1)[at];
            if (index < -size || index >= size)
              fail<IndexError>("the index {} is out of range [{}, {})", index, -size, size);
            const float* from = block + (index < 0 ? index + size : index) * inner;
            float* to = args.output<float>() + slice * inner;
            inner == 1 ? void(*to = *from) : void(copy({from, 0, 1, to, 0, 1, 1, inner}));
            if (++at == count) std::tie(at, block) = std::pair(0, block + size * inner);
          }
        });
      }};
}

}  // namespace engine::simd
