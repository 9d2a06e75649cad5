#include "ops/line_loops.hpp"

namespace engine::detail {
namespace {

template <StripLoop Loop>
using AsWritten = std::integral_constant<StripLoop, Loop>;

}  // namespace

Ints named_axes(const Attributes& attributes) {
  return attributes.has(attr::axes) ? attributes.get(attr::axes) : Ints{attributes.get(attr::axis)};
}

Kernel line_kernel(KernelRequest& request, StripLoop loop) {
  Operand& input = request.inputs[0];
  const Ints axes = sorted_axes(input.sizes, named_axes(request.steps[0].attributes));
  const int threads = threads_for(input.count(), request.threads);
  // As a local type, it keeps the templates that it passes through out of a shared library's exports.
  const auto run = [loop](const KernelArgs& args, const Lines& lines, const Strip& strip) {
    loop(args, lines, strip);
  };
  if (request.op().kind == OpKind::reduction)
    return strip_kernel(threads, require_reduced_lines(request, axes, 8), run);
  // Here a transposed copy would have to be transposed back, which only very short lines repay.
  const Lines lines = require_lines(input, axes, input.sizes[axes[0]] < 6 ? 6 : 0);
  request.outputs[0].strides = input.strides;
  return strip_kernel(threads, lines, run);
}

Kernel reference_line_kernel(KernelRequest& request) {
  return line_kernel(request, dispatch(request.inputs[0].dtype,
                                       [&]<class T>() { return line_loop<AsWritten, T>(request.op().id); }));
}

}  // namespace engine::detail
