#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "simd/attention/heads.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

std::optional<Kernel> prepare_rotary(KernelRequest& request) {
  for (Operand& input : request.inputs) {
    if (input.strides.back() != 1) input.require_contiguous();
  }
  Operand& output = request.outputs[0];
  lay_out_like(output, request.inputs[0]);
  // The walk goes over the rows.
  std::vector<Ints> strides;
  for (const Operand& input : request.inputs)
    strides.push_back(broadcast_strides(input.sizes, input.strides, output.sizes.size()));
  strides.push_back(output.strides);
  Ints sizes = output.sizes;
  const Index length = std::exchange(sizes.back(), 1);
  const Index turned = request.inputs[1].sizes.back();
  const auto rotate =
      request.attribute(attr::interleaved) ? microkernels().rotate_neighbours : microkernels().rotate_halves;
  return Kernel{[=, walk = Walk(sizes, strides),
                 threads = threads_for(output.count(), request.threads)](const KernelArgs& args) {
    parallel_ranges(threads, walk.planes() * walk.rows() * walk.columns(), [&](Index begin, Index end) {
      while (begin < end) {
        std::array<Index, 4> at{};
        for (std::size_t i = 0; i < at.size(); ++i)
          at[i] = offset_at(begin, walk.sizes, walk.strides[i], walk.sizes.size());
        for (const Index stop = std::min(end, round_up(begin + 1, walk.columns())); begin < stop; ++begin) {
          rotate(args.input<float>(0) + at[0], args.input<float>(1) + at[1], args.input<float>(2) + at[2],
                 args.output<float>() + at[3], turned);
          std::copy_n(args.input<float>(0) + at[0] + turned, length - turned,
                      args.output<float>() + at[3] + turned);
          for (std::size_t i = 0; i < at.size(); ++i) at[i] += walk.column_stride(i);
        }
      }
    });
  }};
}

}  // namespace engine::simd
