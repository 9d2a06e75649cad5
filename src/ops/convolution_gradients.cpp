// The two gradients of a convolution. With it they form a set that is closed under differentiation, and each
// decomposes into convolutions, so every backend that has one has them all.
#include <numeric>

#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/splitting.hpp"
#include "ops/window.hpp"

namespace engine::detail {
namespace {

Tensor convolve(const Tensor& x, const Tensor& weight, const Attributes& attributes) {
  return apply_one(builtin(op::conv), {x, weight}, attributes_for(builtin(op::conv), attributes));
}

/// Throws unless the convolution of these shapes gives `output`.
void require_convolution(const OpCall& call, const Shape& input, const Shape& weight, const Shape& output) {
  const std::array types{TensorType{call.dtype(), input}, TensorType{call.dtype(), weight}};
  std::ranges::for_each(types, validate);
  require_window_output(output, builtin(op::conv).shapes({types, call.attributes})[0]);
}

std::int64_t checked_groups(const OpCall& call) {
  if (call.shape(0).size() < 3 || call.shape(1).size() != call.shape(0).size())
    fail("expected two inputs of one rank, with spatial axes");
  const auto groups = call.attribute(attr::groups);
  if (groups < 1) fail("there must be at least one group, got {}", groups);
  return groups;
}

/// From [groups * a, b, ...] to [groups * b, a, ...].
Tensor swap_within_groups(const Tensor& x, std::int64_t groups) {
  if (groups == 1) return swap_axes(x, 0, 1);
  const Dim each = x.dim(0) / groups;
  const Tensor grouped = reshape(x, with_front(groups, with_spatial(each, x.dim(1), spatial(x.shape()))));
  return reshape(swap_axes(grouped, 1, 2), with_spatial(groups * x.dim(1), each, spatial(x.shape())));
}

// ---- The input's gradient

Shapes transposed_shape(const OpCall& call) {
  const std::int64_t groups = checked_groups(call);
  const Shape input = with_spatial(call.shape()[0], call.shape(1)[1] * groups, call.attribute(attr::sizes));
  require_convolution(call, input, call.shape(1), call.shape());
  return {input};
}

/// Input positions that are a stride apart meet the same taps, so their gradient is an ordinary convolution
/// of dy with those taps in reverse.
struct Phase {
  Phase(const WindowAxis& axis, std::int64_t start)
      : positions(ceil_div(axis.input - start, axis.stride)),
        tap_step(axis.stride / std::gcd(axis.stride, axis.dilation)),
        dilation(axis.dilation / std::gcd(axis.stride, axis.dilation)) {
    const auto reach = [&](std::int64_t tap) { return start + axis.pad_before - tap * axis.dilation; };
    last_tap = axis.kernel - 1;
    while (last_tap >= 0 && reach(last_tap) % axis.stride != 0) --last_tap;
    first = reach(last_tap) / axis.stride;
    end = first + positions + last_tap / tap_step * dilation;
    is_empty = last_tap < 0 || end <= 0 || first >= axis.output;
  }

  std::int64_t positions;
  std::int64_t tap_step;
  std::int64_t dilation;
  std::int64_t last_tap;
  std::int64_t first;  // the positions of dy that it reads, which may reach past both ends
  std::int64_t end;
  bool is_empty;
};

Tensor phase_gradient(Tensor dy, Tensor weight, const Window& window, const Ints& starts,
                      std::int64_t groups) {
  const std::size_t axes = window.axes.size();
  ConvOptions options{.pads = Ints(2 * axes), .dilations = Ints(axes), .groups = groups};
  TensorType type{dy.dtype(), {dy.dim(0), weight.dim(0)}};
  bool is_empty = false;
  for (std::int64_t i = 0; i < std::ssize(starts); ++i) {
    const Phase phase(window.axes[i], starts[i]);
    type.shape.push_back(phase.positions);
    is_empty = is_empty || phase.is_empty;
    if (is_empty) continue;
    weight = slice(weight, 2 + i, phase.last_tap, {}, -phase.tap_step);
    dy = slice(dy, 2 + i, std::max<std::int64_t>(phase.first, 0), phase.end);
    options.pads[i] = std::max<std::int64_t>(-phase.first, 0);
    options.pads[axes + i] = std::max<std::int64_t>(phase.end - window.axes[i].output, 0);
    options.dilations[i] = phase.dilation;
  }
  return is_empty ? broadcast_zeros(type) : conv(dy, weight, options);
}

/// If the stride divides the kernel, all phases meet equally many taps. They are then the channels of one
/// convolution, whose result needs only to be spread out.
Tensor all_phases_at_once(const Tensor& dy, Tensor weight, const Window& window) {
  const auto axes = std::ssize(window.axes);
  const Dim filters = weight.dim(0);
  ConvOptions options{.pads = {}};
  Shape cut{filters, weight.dim(1)};  // and for each axis the taps and the phases
  Shape taps;
  Shape phases{dy.dim(0)};
  Ints by_phase;
  Ints by_position{0};
  for (std::int64_t i = 0; const WindowAxis& axis : window.axes) {
    taps.push_back(axis.kernel / axis.stride);
    options.pads.push_back(axis.kernel / axis.stride - 1);
    for (const Dim& size : {taps.back(), Dim(axis.stride)}) cut.push_back(size);
    phases.push_back(axis.stride);
    by_phase.push_back(3 + 2 * i);
    for (const std::int64_t each : {2 + axes + i, 1 + i}) by_position.push_back(each);
    ++i;
  }
  weight = reshape(weight, cut);
  for (const std::int64_t each : {0, 1}) by_phase.push_back(each);
  for (std::int64_t i = 0; i < axes; ++i) {
    weight = flip(weight, 2 + 2 * i);
    by_phase.push_back(2 + 2 * i);
    options.pads.push_back(std::int64_t{options.pads[i]});
  }
  const Tensor y = conv(dy, reshape(transpose(weight, by_phase), with_spatial(-1, cut[1], taps)), options);

  phases.push_back(filters);
  by_position.push_back(1 + axes);
  Shape whole{dy.dim(0)};
  for (std::int64_t i = 0; i < axes; ++i) {
    phases.push_back(y.dim(2 + i));
    whole.push_back(y.dim(2 + i) * window.axes[i].stride);
  }
  whole.push_back(filters);
  Tensor spread = move_axis(reshape(transpose(reshape(y, phases), by_position), whole), -1, 1);
  for (std::int64_t i = 0; i < axes; ++i)
    spread =
        slice(spread, 2 + i, window.axes[i].pad_before, window.axes[i].pad_before + window.axes[i].input);
  return spread;
}

Tensors transposed_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const auto groups = attributes.get(attr::groups);
  const Tensor weight = swap_within_groups(inputs[1], groups);
  const Window window(with_spatial(1, 1, attributes.get(attr::sizes)).sizes(),
                      spatial(weight.shape()).sizes(), attributes);
  const auto has_even_phases = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.kernel % axis.stride == 0 &&
           axis.pad_before + axis.input <= (axis.output - 1) * axis.stride + axis.kernel;
  };
  if (groups == 1 && inputs[0].shape().count() != 0 && inputs[1].shape().count() != 0 &&
      std::ranges::all_of(window.axes, has_even_phases) &&
      std::ranges::any_of(window.axes, [](const WindowAxis& axis) { return axis.stride > 1; }))
    return {all_phases_at_once(inputs[0], weight, window)};

  Ints steps;
  for (const WindowAxis& axis : window.axes) steps.push_back(std::min(axis.stride, axis.input));

  Tensors phases;
  for (std::int64_t phase = 0; phase < product(steps); ++phase)
    phases.push_back(phase_gradient(inputs[0], weight, window, digits(phase, steps), groups));
  return phases.size() == 1 ? phases : engine::apply(builtin(op::interleave), phases, {attr::steps(steps)});
}

// ---- The weight's gradient

Shapes weight_shape(const OpCall& call) {
  const std::int64_t groups = checked_groups(call);
  const Shape weight = with_spatial(call.shape(1)[1], call.shape()[1] / groups, call.attribute(attr::kernel));
  require_convolution(call, call.shape(), weight, call.shape(1));
  return {weight};
}

/// Channels and images trade places, as do strides and dilations, and dy is the kernel.
Tensors weight_by_parts(const Tensors& inputs, const Attributes& attributes) {
  const auto groups = attributes.get(attr::groups);
  const Ints& kernel = attributes.get(attr::kernel);
  const Window window(inputs[0].shape().sizes(), kernel, attributes);
  const Dim filters = inputs[1].dim(1);
  if (inputs[1].count() == 0)
    return {broadcast_zeros({inputs[0].dtype(), with_spatial(filters, inputs[0].dim(1) / groups, kernel)})};

  ConvOptions options{.strides = {}, .pads = {}, .dilations = {}, .groups = groups};
  for (const WindowAxis& axis : window.axes) {
    options.pads.insert(options.strides.size(), axis.pad_before);
    options.pads.push_back(axis.pad_after);
    options.strides.push_back(axis.dilation);
    options.dilations.push_back(axis.stride);
  }
  const Tensor x = swap_axes(swap_within_groups(swap_axes(inputs[0], 0, 1), groups), 0, 1);
  Tensor gradient = swap_axes(conv(x, swap_axes(inputs[1], 0, 1), options), 0, 1);
  for (std::int64_t i = 0; i < std::ssize(kernel); ++i) gradient = slice(gradient, 2 + i, 0, kernel[i]);
  return {gradient};
}

}  // namespace

Ops convolution_gradient_ops() {
  return {
      {.name = "conv_transpose",
       .summary = "from dy and the weight, the gradient of a convolution's input",
       .inputs = 2,
       .attributes = window_attributes({required(attr::sizes), defaulted(attr::groups, 1)}),
       .precision = Precision::low,
       .dtypes = same_dtype<Accepts::floats>,
       .shapes = transposed_shape,
       .decompose = transposed_by_parts,
       .flops_per_element =
           [](const OpCall& call) {
             return 2 * spatial(call.shape()).count() * call.shape(1)[0] / call.attribute(attr::groups) *
                    spatial(call.shape(1)).count() / max(call.attribute(attr::sizes).count(), 1);
           },
       .gradient =
           per_input({[](G g) { return convolve(g.dy(), g.x(1), g.attributes); },
                      [](G g) { return conv_weight_gradient(g.dy(), g.x(), g.x(1).shape(), g.attributes); }}),
       .batch = batch_as_images<1>,
       .split = [](const SplitCall& call) { return split_convolution(call, 2, 1, 0); }},
      {.name = "conv_weight_gradient",
       .summary = "from x and dy, the gradient of a convolution's weight",
       .inputs = 2,
       .attributes = window_attributes({required(attr::kernel), defaulted(attr::groups, 1)}),
       .precision = Precision::low,
       .dtypes = same_dtype<Accepts::floats>,
       .shapes = weight_shape,
       .decompose = weight_by_parts,
       .flops_per_element =
           [](const OpCall& call) { return 2 * call.shape(1)[0] * spatial(call.shape(1)).count(); },
       .gradient =
           per_input({[](G g) { return conv_input_gradient(g.x(1), g.dy(), g.x().shape(), g.attributes); },
                      [](G g) { return convolve(g.x(), g.dy(), g.attributes); }}),
       .split = [](const SplitCall& call) { return split_convolution(call, 0, 2, 1); }},
  };
}

Tensor conv_input_gradient(const Tensor& dy, const Tensor& weight, const Shape& input,
                           const Attributes& attributes) {
  const Op& op = builtin(op::conv_transpose);
  return apply_one(op, {dy, weight}, attributes_for(op, attributes, {attr::sizes(spatial(input))}));
}

Tensor conv_weight_gradient(const Tensor& x, const Tensor& dy, const Shape& weight,
                            const Attributes& attributes) {
  const Op& op = builtin(op::conv_weight_gradient);
  return apply_one(op, {x, dy}, attributes_for(op, attributes, {attr::kernel(spatial(weight).sizes())}));
}

}  // namespace engine::detail
