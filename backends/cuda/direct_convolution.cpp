// Once the padding is written out, a convolution or a gradient of one is a reduction of two strided operands.
// That is slow, but takes any size and any number of axes.
#include "core/integers.hpp"
#include "cuda/kernels.hpp"
#include "ops/window.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

/// The reduction's axes. Each spatial axis then adds a position, and after all those a tap.
enum Axis : std::uint8_t { image, group, filter, channel, spatial };

/// The strides of an operand whose second axis is the groups and, within each, the `own` axis.
Ints grouped_strides(const Operand& operand, const Ints& sizes, Axis own) {
  Ints strides(sizes.size(), 0);
  strides[image] = operand.strides[0];
  strides[group] = sizes[own] * operand.strides[1];
  strides[own] = operand.strides[1];
  return strides;
}

}  // namespace

Kernel direct_convolution(KernelRequest& request) {
  const bool gives_x = request.op().id == op::conv_transpose;
  const bool gives_w = request.op().id == op::conv_weight_gradient;
  const Operand& first = request.inputs[0];  // x, or y if the result is x
  const Operand& second = request.inputs[1];
  request.outputs[0].require_contiguous();
  const Operand& w = gives_w ? request.outputs[0] : second;
  const auto axes = Window(request).axes;
  const std::size_t taps = spatial + axes.size();

  const std::int64_t groups = request.attribute(attr::groups);
  Ints sizes{first.sizes[0], groups, w.sizes[0] / groups, w.sizes[1]};
  for (const WindowAxis& axis : axes) sizes.push_back(gives_x ? axis.input : axis.output);
  for (const WindowAxis& axis : axes) sizes.push_back(axis.kernel);

  // The first input amid zeros. y has them between its elements too, so that it lines up with x.
  const auto reach_of = [](const WindowAxis& axis) { return (axis.kernel - 1) * axis.dilation; };
  Operand padded = first;
  for (std::size_t i = 2; const WindowAxis& axis : axes)
    padded.sizes[i++] =
        reach_of(axis) + std::max(axis.pad_before + axis.input, (axis.output - 1) * axis.stride + 1);
  padded.require_contiguous();
  const std::int64_t size = size_of(first.dtype);
  Strided written{Pointer::scratch(), first.dtype, padded.strides};
  Strided read{Pointer::scratch(), first.dtype, grouped_strides(padded, sizes, gives_x ? filter : channel)};
  Strided other{Pointer::input(1), first.dtype, grouped_strides(second, sizes, filter)};
  if (!gives_w) {
    other.strides[image] = 0;
    other.strides[group] = sizes[filter] * w.strides[0];
    other.strides[filter] = w.strides[0];
    other.strides[channel] = w.strides[1];
  }
  Ints summed{gives_x ? filter : gives_w ? image : channel};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const WindowAxis& axis = axes[i];
    const std::int64_t step = padded.strides[2 + i];
    written.pointer = written.pointer + (gives_x ? reach_of(axis) : axis.pad_before) * step * size;
    written.strides[2 + i] = gives_x ? axis.stride * step : step;
    read.pointer = read.pointer + (gives_x ? reach_of(axis) + axis.pad_before : 0) * step * size;
    read.strides[spatial + i] = gives_x ? step : axis.stride * step;
    read.strides[taps + i] = (gives_x ? -axis.dilation : axis.dilation) * step;
    summed.push_back(static_cast<std::int64_t>((gives_w ? std::size_t{spatial} : taps) + i));
    other.strides[summed.back()] = second.strides[2 + i];
  }

  Gpu& gpu = Gpu::of(request);
  KernelCalls calls = in_turn({zero_call(gpu, Pointer::scratch(), padded.count(), size),
                               copy_call(gpu, first.sizes, size, Pointer::input(0), first.strides,
                                         written.pointer, written.strides)});
  const Reduction sums{
      fmt::format("SumOfProducts<{}>", first.dtype), sizes, summed, {other, read}, {Pointer::output()}};
  const std::int64_t padded_bytes = round_up(bytes_in(padded), Gpu::alignment);
  const std::int64_t partial_bytes = sums.add_calls(gpu, calls, Pointer::scratch() + padded_bytes);
  return kernel_of(calls, padded_bytes + partial_bytes);
}

}  // namespace engine::cuda
