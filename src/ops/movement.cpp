#include "engine/ops/movement.hpp"

#include "engine/ops/elementwise.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/splitting.hpp"

namespace engine {
namespace detail {
namespace {

using Parts = std::vector<AssemblyPart>;

Shapes concat_shape(const OpCall& call) {
  Shape shape = call.shape();
  const std::size_t axis = shape.axis(call.attribute(attr::axis));
  for (const TensorType& part : call.inputs.subspan(1)) {
    if (part.shape.size() != shape.size()) fail("the parts must have one rank");
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (i != axis && differ(shape[i], part.shape[i]))
        fail("the parts differ on axis {}, which is not the joined one", i);
    }
    shape[axis] = shape[axis] + part.shape[axis];
  }
  return {shape};
}

Parts concat_parts(KernelRequest& request) {
  follow_input_layout(request);
  allow_row_gaps(request.outputs[0]);
  const Operand& output = request.outputs[0];
  const std::size_t axis = Shape(output.sizes).axis(request.attribute(attr::axis));
  Parts parts;
  std::int64_t position = 0;
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    const Operand& part = request.inputs[i];
    parts.push_back({i, part.sizes, part.strides, output.strides, position * output.strides[axis]});
    position += part.sizes[axis];
  }
  return parts;
}

Tensors concat_gradient(G g) {
  const auto axis = g.attribute(attr::axis);
  Shape sizes;
  for (const Tensor& part : g.inputs) sizes.push_back(part.dim(axis));
  return split(g.dy(), axis, sizes);
}

Shapes interleave_shape(const OpCall& call) {
  const Ints& steps = call.attribute(attr::steps);
  Shape shape = call.shape();
  if (steps.size() + 2 != shape.size() ||
      std::ranges::any_of(steps, [](std::int64_t step) { return step < 1; }) ||
      product(steps) != std::ssize(call.inputs))
    fail("the steps {} need one input per combination of offsets", steps);
  for (std::size_t i = 0, apart = call.inputs.size(); i < steps.size(); ++i) {
    apart /= steps[i];
    for (std::int64_t start = 1; start < steps[i]; ++start) {
      if (call.shape(start * apart).size() != shape.size()) fail("the parts must have one rank");
      shape[2 + i] = shape[2 + i] + call.shape(start * apart)[2 + i];
    }
  }
  for (std::int64_t phase = 0; shape.is_static() && phase < std::ssize(call.inputs); ++phase) {
    Shape expected = shape;
    const Ints starts = digits(phase, steps);
    for (std::size_t i = 0; i < steps.size(); ++i)
      expected[2 + i] = (shape[2 + i] - starts[i] + (steps[i] - 1)) / steps[i];
    if (call.shape(phase) != expected) fail("input {} must have the shape {}", phase, expected);
  }
  return {shape};
}

Parts interleave_parts(KernelRequest& request) {
  follow_input_layout(request);
  allow_row_gaps(request.outputs[0]);
  const Ints& steps = request.attribute(attr::steps);
  Parts parts;
  for (std::size_t phase = 0; phase < request.inputs.size(); ++phase) {
    const Ints starts = digits(static_cast<std::int64_t>(phase), steps);
    Ints strides = request.outputs[0].strides;
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      offset += starts[i] * strides[2 + i];
      strides[2 + i] *= steps[i];
    }
    parts.push_back({phase, request.inputs[phase].sizes, request.inputs[phase].strides, strides, offset});
  }
  return parts;
}

Tensors interleave_gradient(G g) {
  const Ints& steps = g.attribute(attr::steps);
  Tensors parts(g.inputs.size(), g.dy());
  for (std::int64_t phase = 0; phase < std::ssize(parts); ++phase) {
    const Ints starts = digits(phase, steps);
    for (std::int64_t i = 0; i < std::ssize(steps); ++i)
      parts[phase] = slice(parts[phase], 2 + i, starts[i], {}, steps[i]);
  }
  return parts;
}

Tensor padded_gradient(G g) {
  const auto& before = g.attribute(attr::before);
  Tensor inside = g.dy();
  for (std::int64_t axis = 0; axis < std::ssize(before); ++axis) {
    if (inside.dim(axis) != g.x().dim(axis))
      inside = slice(inside, axis, before[axis], before[axis] + g.x().dim(axis));
  }
  return inside;
}

Tensor padding_gradient(G g) {
  const Tensor is_padding = pad(broadcast_to(Tensor::scalar(false), g.x().shape()), g.attribute(attr::before),
                                g.attribute(attr::after), true);
  return reshape(sum(where(is_padding, g.dy(), 0)), g.x(1).shape());
}

Tensors batch_pad(const BatchCall& call) {
  if (call.batched[1]) return {};
  return {pad(call.inputs[0], with_front(0, call.attributes.get(attr::before)),
              with_front(0, call.attributes.get(attr::after)), call.inputs[1])};
}

Shapes pad_shape(const OpCall& call) {
  Shape shape = call.shape();
  if (differ(call.shape(1).count(), 1)) fail("the value must have one element");
  for (const AttributeKey<Shape> side : {attr::before, attr::after}) {
    const auto& amounts = call.attribute(side);
    if (amounts.size() != shape.size()) fail("'{}' needs one amount per axis, got {}", side.name, amounts);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (amounts[axis].is_static() && amounts[axis].value() < 0)
        fail("'{}' cannot be negative, got {}; slice to crop", side.name, amounts);
      shape[axis] = shape[axis] + amounts[axis];
    }
  }
  return {shape};
}

Parts pad_parts(KernelRequest& request) {
  follow_input_layout(request);
  const Operand& input = request.inputs[0];
  const Operand& output = request.outputs[0];
  const Ints before = request.attribute(attr::before).sizes();
  const Ints repeated(before.size(), 0);
  // Axis by axis, both borders are filled and the box shrinks, until the input fits it.
  Parts parts;
  Ints box = output.sizes;
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    const std::int64_t end = before[axis] + input.sizes[axis];
    box[axis] = before[axis];
    parts.push_back({1, box, repeated, output.strides, offset});
    box[axis] = output.sizes[axis] - end;
    parts.push_back({1, box, repeated, output.strides, offset + end * output.strides[axis]});
    box[axis] = input.sizes[axis];
    offset += before[axis] * output.strides[axis];
  }
  parts.push_back({0, box, input.strides, output.strides, offset});
  return parts;
}

Parts copy_parts(KernelRequest& request) {
  Operand& output = request.outputs[0];
  output.strides = request.attribute(attr::strides);
  return {{0, output.sizes, request.inputs[0].strides, output.strides, 0}};
}

Kernel plain_assembly(KernelRequest& request) { return assembly_kernel(request, nullptr); }

}  // namespace

std::vector<AssemblyPart> assembly_parts(KernelRequest& request) {
  const op::Id id = request.op().id;
  Parts parts = (id == op::concat ? concat_parts
                 : id == op::pad  ? pad_parts
                 : id == op::copy ? copy_parts
                                  : interleave_parts)(request);
  std::erase_if(parts, [](const AssemblyPart& part) { return product(part.sizes) == 0; });
  return parts;
}

Kernel assembly_kernel(KernelRequest& request, TileCopier copier) {
  struct Copy {
    std::size_t input;
    std::int64_t byte_offset;
    StridedCopy run;
  };
  const std::int64_t size = size_of(request.outputs[0].dtype);
  std::vector<Copy> copies;
  for (const AssemblyPart& part : assembly_parts(request))
    copies.push_back(
        {part.input, part.offset * size, {part.sizes, part.from_strides, part.to_strides, size, copier}});
  return {[copies, threads = request.threads](const KernelArgs& args) {
    for (const Copy& copy : copies)
      copy.run(args.inputs[copy.input], args.output<std::byte>() + copy.byte_offset, threads);
  }};
}

Ops movement_ops() {
  return {
      {.name = "copy", .reference = plain_assembly, .reference_takes_strides = true},
      {.name = "concat",
       .summary = "joins tensors along an axis",
       .inputs = {1, Arity::any},
       .attributes = {defaulted(attr::axis, 0)},
       .dtypes = same_dtype<Accepts::any>,
       .shapes = concat_shape,
       .reference = plain_assembly,
       .reference_takes_strides = true,
       .gradient = concat_gradient,
       .batch = [](const BatchCall& call) { return batch_along_axis(with_all_batched(call)); },
       .split = split_beside_axis},
      {.name = "interleave",
       .summary = "joins the parts of [batch, channels, spatial...] that slices with these steps give",
       .inputs = {1, Arity::any},
       .attributes = {required(attr::steps)},
       .dtypes = same_dtype<Accepts::any>,
       .shapes = interleave_shape,
       .reference = plain_assembly,
       .reference_takes_strides = true,
       .gradient = interleave_gradient,
       .split = split_images},
      {.name = "pad",
       .summary = "surrounds x with copies of a value",
       .inputs = 2,
       .attributes = {required(attr::before), required(attr::after)},
       .dtypes = same_dtype<Accepts::any>,
       .shapes = pad_shape,
       .reference = plain_assembly,
       .reference_takes_strides = true,
       .gradient = per_input({padded_gradient, padding_gradient}),
       .batch = batch_pad},
  };
}

}  // namespace detail

using namespace detail;

Tensor concat(const Tensors& parts, std::int64_t axis, const CallSite& /*site*/) {
  if (parts.empty()) fail("concat: there is nothing to join");
  DType dtype = parts[0].dtype();
  for (const Tensor& part : parts) dtype = promote(dtype, part.dtype());
  Tensors promoted;
  for (const Tensor& part : parts) promoted.push_back(cast(part, dtype));
  return engine::apply(builtin(op::concat), promoted, {attr::axis(axis)})[0];
}

Tensor stack(const Tensors& parts, std::int64_t axis, const CallSite& /*site*/) {
  Tensors expanded;
  for (const Tensor& part : parts) expanded.push_back(unsqueeze(part, {axis}));
  return concat(expanded, axis);
}

Tensor pad(const Located<Tensor>& x, const Shape& before, const Shape& after, const TensorLike& value) {
  return apply_one(builtin(op::pad), {x, value.as(x.dtype())}, {attr::before(before), attr::after(after)});
}

}  // namespace engine
