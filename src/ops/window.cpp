#include "ops/window.hpp"

#include <array>

#include "core/fail.hpp"
#include "core/integers.hpp"

namespace engine::detail {
namespace {

constexpr std::array<std::string_view, 4> pad_mode_names{"pad", "same", "same_lower", "valid"};
constexpr std::int64_t max_window_parameter = std::int64_t{1} << 30;

/// Entry `i` of a list that has one entry for all axes, one per axis or, for pads, two per axis.
std::int64_t parameter(const Attributes& attributes, AttributeKey<Ints> key, std::size_t axes,
                       std::size_t i) {
  const Ints& list = attributes.get(key);
  const bool is_pads = key.name == attr::pads.name;
  if (list.size() != 1 && list.size() != axes && !(is_pads && list.size() == 2 * axes)) {
    fail("{} {} do not fit {} spatial axes", key.name, list, axes);
  }
  const std::int64_t value = list[i % list.size()];
  if (value < (is_pads ? 0 : 1) || value > max_window_parameter)
    fail("{} {} are out of range", key.name, list);
  return value;
}

Ints kernel_of(const KernelRequest& request) {
  return request.steps[0].attributes.has(attr::kernel) ? request.attribute(attr::kernel)
                                                       : spatial(request.inputs[1].sizes).sizes();
}

}  // namespace

SymbolicAxis::SymbolicAxis(const Dim& input, const Dim& kernel, const Attributes& attributes,
                           std::size_t axes, std::size_t axis)
    : stride(parameter(attributes, attr::strides, axes, axis)),
      dilation(parameter(attributes, attr::dilations, axes, axis)),
      before(parameter(attributes, attr::pads, axes, axis)),
      after(parameter(attributes, attr::pads, axes, axes + axis)) {
  if ((-kernel).is_nonnegative()) fail("the kernel must have at least one tap per axis");
  const Dim extent = (kernel - 1) * dilation + 1;
  const auto& mode = attributes.get(attr::pad_mode);
  if (std::ranges::count(pad_mode_names, mode) == 0)
    fail("pad_mode must be one of {}, got '{}'", join(pad_mode_names), mode);
  if (mode != "pad" && (before != 0 || after != 0)) fail("pads must be 0 when pad_mode is '{}'", mode);
  if (mode.starts_with("same")) {
    output = (input + (stride - 1)) / stride;
    const Dim total = max((output - 1) * stride + extent - input, 0);
    before = (mode == "same" ? total : total + 1) / 2;
    after = total - before;
    return;
  }
  const auto is_set = [&](AttributeKey<bool> key) { return attributes.has(key) && attributes.get(key); };
  const bool rounds_up = is_set(attr::ceil_mode);
  const Dim travel = input + before + after - extent + (rounds_up ? stride - 1 : 0);
  // The only window may then reach beyond the end by less than a stride, as a last one does with ceil_mode.
  const bool may_overhang = is_set(attr::may_overhang) && !rounds_up && stride > 1 &&
                            !(before + after + 1 - extent).is_nonnegative();
  if (((may_overhang ? -stride : -1) - travel).is_nonnegative())
    fail("a window of {} does not fit the padded size {}", extent, input + before + after);
  output = travel / stride + 1;
  if (may_overhang) output = max(output, 1);
  // A window must start inside the input or its leading padding.
  if (rounds_up) output = min(output, (input + before + (stride - 1)) / stride);
}

std::vector<AttributeSpec> window_attributes(std::vector<AttributeSpec> own) {
  own.insert(own.end(), {defaulted(attr::strides, {1}), defaulted(attr::pads, {0}),
                         defaulted(attr::dilations, {1}), defaulted(attr::pad_mode, "pad")});
  return own;
}

Attributes window_attributes(const Ints& strides, const Ints& pads, const Ints& dilations, PadMode pad_mode) {
  return {attr::strides(strides), attr::pads(pads), attr::dilations(dilations),
          attr::pad_mode(std::string(pad_mode_names.at(static_cast<std::size_t>(pad_mode))))};
}

Shape window_output(const Shape& input, const Dim& channels, const Shape& kernel,
                    const Attributes& attributes) {
  if (input.size() < 3) fail("the input must be [batch, channels, spatial...]");
  const std::size_t axes = input.size() - 2;
  if (kernel.size() != 1 && kernel.size() != axes)
    fail("the kernel {} does not fit {} spatial axes", kernel, axes);
  Shape shape{input[0], channels};
  for (std::size_t axis = 0; axis < axes; ++axis) {
    shape.push_back(
        SymbolicAxis(input[axis + 2], kernel[axis % kernel.size()], attributes, axes, axis).output);
  }
  return shape;
}

Shape window_input(const Shape& output, const Shape& kernel, const Attributes& attributes,
                   const Ints& extra) {
  Shape input = output;
  const std::size_t axes = kernel.size();
  if (extra.size() != 1 && extra.size() != axes)
    fail("the output padding {} does not fit {} spatial axes", extra, axes);
  const bool is_same = attributes.get(attr::pad_mode).starts_with("same");
  for (std::size_t axis = 0; axis < axes; ++axis) {
    const std::int64_t stride = parameter(attributes, attr::strides, axes, axis);
    const std::int64_t more = extra[axis % extra.size()];
    if (more < 0 || more >= (is_same ? 1 : stride))
      fail("the output padding {} must be below the strides, and 0 with 'same' padding", extra);
    const Dim extent = (kernel[axis] - 1) * parameter(attributes, attr::dilations, axes, axis) + 1;
    const std::int64_t pads =
        parameter(attributes, attr::pads, axes, axis) + parameter(attributes, attr::pads, axes, axes + axis);
    Dim& size = input[axis + 2];
    size = is_same ? size * stride : (size - 1) * stride + extent - pads + more;
  }
  return input;
}

Attributes attributes_for(const Op& op, const Attributes& given, Attributes own) {
  for (const AttributeSpec& spec : op.attributes) {
    if (own.find(spec.name) == nullptr) own.set(spec.name, *given.find(spec.name));
  }
  return own;
}

Shape with_spatial(const Dim& batch, const Dim& channels, const Shape& sizes) {
  Shape shape{batch, channels};
  for (const Dim& size : sizes) shape.push_back(size);
  return shape;
}

void require_window_output(const Shape& given, const Shape& expected) {
  if (!std::ranges::equal(given, expected, std::not_fn(differ)))
    fail("these windows give the shape {}, not {}", expected, given);
}

Window::Window(const KernelRequest& request)
    : Window(
          request.steps[0].attributes.has(attr::sizes) ? request.outputs[0].sizes : request.inputs[0].sizes,
          kernel_of(request), request.steps[0].attributes) {}

Window::Window(const Ints& input, const Ints& kernel, const Attributes& attributes) {
  for (std::size_t i = 0; i + 2 < input.size(); ++i) {
    const std::int64_t size = kernel[i % kernel.size()];
    const SymbolicAxis axis(input[i + 2], size, attributes, input.size() - 2, i);
    axes.push_back({input[i + 2], axis.output.value(), size, axis.stride, axis.dilation, axis.before.value(),
                    axis.after.value()});
    inputs *= input[i + 2];
    positions *= axis.output.value();
    taps = checked_multiply(taps, size);
  }
}

}  // namespace engine::detail
