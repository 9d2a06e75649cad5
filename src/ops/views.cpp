#include <limits>

#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/layout.hpp"
#include "ops/splitting.hpp"

namespace engine {
namespace detail {
namespace {

using Layout = std::optional<ViewLayout>;

Op view_op(std::string name, std::string summary, std::vector<AttributeSpec> attributes,
           Shapes (*shapes)(const OpCall&), Layout (*view)(const Operand&, const Ints&, const Attributes&),
           Tensor (*gradient)(G), BatchRule batch, SplitRule split) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attributes = std::move(attributes),
          .kind = OpKind::view,
          .precision = Precision::unchanged,
          .dtypes = same_dtype<Accepts::any>,
          .shapes = shapes,
          .view = view,
          .gradient = per_input({gradient}),
          .batch = std::move(batch),
          .split = std::move(split)};
}

Shapes reshape_shape(const OpCall& call) {
  const auto& wanted = call.attribute(attr::shape);
  const Dim count = call.shape().count();
  Shape shape = wanted;
  if (auto inferred = std::ranges::find(shape, Dim(-1)); inferred != shape.end()) {
    *inferred = 1;
    if (std::ranges::count(shape, Dim(-1)) > 0 || shape.count() == 0)
      fail("the -1 in {} is ambiguous", wanted);
    *inferred = count / shape.count();
  }
  if (differ(shape.count(), count)) fail("{} elements cannot have the shape {}", count, wanted);
  return {shape};
}

Layout reshape_view(const Operand& input, const Ints& sizes, const Attributes& /*attributes*/) {
  const std::optional<Ints> strides = reshaped_strides(input.sizes, input.strides, sizes);
  return strides ? Layout(ViewLayout{*strides}) : std::nullopt;
}

Tensors batch_reshape(const BatchCall& call) {
  const TensorType example{call.inputs[0].dtype(), example_shape(call, 0)};
  return {reshape(call.inputs[0], with_front(call.size, reshape_shape({{&example, 1}, call.attributes})[0]))};
}

/// Two axes are cut alike if as many elements lie before each.
Splitting split_reshape(const SplitCall& call) {
  const Shape& from = call.shape();
  const Shape& to = call.outputs[0].shape;
  Splitting splitting{{Ints(from.size(), Splitting::whole), Ints(to.size(), Splitting::whole)}};
  const auto before = [](const Shape& shape, std::size_t axis) {
    return Shape(shape.begin(), shape.begin() + axis).count();
  };
  for (std::size_t i = 0; i < from.size() && from.count() != 0; ++i) {
    for (std::size_t j = 0; j < to.size(); ++j) {
      if (from[i] != 1 && to[j] != 1 && before(from, i) == before(to, j))
        splitting.labels[0][i] = splitting.labels[1][j] = static_cast<std::int64_t>(i);
    }
  }
  return splitting;
}

/// `items` in the attribute "order".
template <class List>
List permuted(const List& items, const Shape& shape, const Attributes& attributes) {
  const Ints& order = attributes.get(attr::order);
  if (sorted_axes(shape, order).size() != shape.rank()) fail("the order {} must name each axis once", order);
  List result;
  for (std::size_t i = 0; i < items.size(); ++i) {
    result.push_back(items[order.empty() ? items.size() - 1 - i : shape.axis(order[i])]);
  }
  return result;
}

Ints order_of(const Shape& shape, const Attributes& attributes) {
  return permuted(order_with_last(shape.rank(), {}), shape, attributes);
}

Tensor transpose_gradient(G g) {
  const Ints order = order_of(g.x().shape(), g.attributes);
  Ints inverse(order.size());
  for (std::size_t axis = 0; axis < order.size(); ++axis)
    inverse[order[axis]] = static_cast<std::int64_t>(axis);
  return transpose(g.dy(), inverse);
}

Tensors batch_transpose(const BatchCall& call) {
  Ints order{0};
  for (const std::int64_t axis : order_of(example_shape(call, 0), call.attributes)) order.push_back(axis + 1);
  return {transpose(call.inputs[0], order)};
}

Splitting split_transpose(const SplitCall& call) {
  return {{leading_labels(call.shape().size()), order_of(call.shape(), call.attributes)}};
}

Shapes transpose_shape(const OpCall& call) { return {permuted(call.shape(), call.shape(), call.attributes)}; }

Layout transpose_view(const Operand& input, const Ints& /*sizes*/, const Attributes& attributes) {
  return ViewLayout{permuted(input.strides, input.sizes, attributes)};
}

// No axis is this long, so larger bounds and steps mean the same and can be cut to it before any arithmetic.
constexpr std::int64_t beyond_any_axis = std::int64_t{1} << 60;

/// Where a Python slice bound falls on an axis: within [0, size] going forward, [-1, size - 1] going back.
Dim slice_position(const Dim& bound, const Dim& size, bool backward) {
  Dim low = backward ? -1 : 0;
  Dim high = size + low;
  if (bound.is_static() && bound.value() >= beyond_any_axis) return high;
  if (bound.is_static() && bound.value() <= -beyond_any_axis) return low;
  if (bound.is_nonnegative()) return min(bound, high);
  const Dim is_negative = min(max(-bound, 0), 1);
  return is_negative == 1 ? max(bound + size, low) : max(min(bound + size * is_negative, high), low);
}

struct Slice {
  Slice(const Shape& shape, const Attributes& attributes)
      : axis(shape.axis(attributes.get(attr::axis))),
        step(std::clamp(attributes.get(attr::step), -beyond_any_axis, beyond_any_axis)) {
    if (step == 0) fail("the step cannot be 0");
    start = slice_position(attributes.get(attr::start), shape[axis], step < 0);
    const Dim stop = slice_position(attributes.get(attr::stop), shape[axis], step < 0);
    const Dim distance = max(step < 0 ? start - stop : stop - start, 0);
    length = (distance + (std::abs(step) - 1)) / std::abs(step);
  }

  std::size_t axis;
  std::int64_t step;
  Dim start;
  Dim length;
};

Shapes slice_shape(const OpCall& call) {
  Shape shape = call.shape();
  const Slice slice(shape, call.attributes);
  shape[slice.axis] = slice.length;
  return {shape};
}

Layout slice_view(const Operand& input, const Ints& sizes, const Attributes& attributes) {
  const Slice slice(input.sizes, attributes);
  ViewLayout layout{input.strides, slice.start.value() * input.strides[slice.axis]};
  if (sizes[slice.axis] > 1) layout.strides[slice.axis] *= slice.step;
  return layout;
}

std::vector<AttributeSpec> slice_attributes() {
  return {defaulted(attr::axis, 0), defaulted(attr::start, 0), defaulted(attr::stop, INT64_MAX),
          defaulted(attr::step, 1)};
}

Tensor slice_gradient(G g) {
  Attributes attributes = g.attributes;
  attributes.set(attr::size, g.x().dim(g.attribute(attr::axis)));
  return apply_one(builtin(op::unslice), {g.dy()}, attributes);
}

Shapes unslice_shape(const OpCall& call) {
  Shape shape = call.shape();
  const std::size_t axis = shape.axis(call.attribute(attr::axis));
  shape[axis] = call.attribute(attr::size);
  validate({call.dtype(), shape});
  if (differ(Slice(shape, call.attributes).length, call.shape()[axis]))
    fail("the input does not have the slice's size");
  return {shape};
}

Kernel unslice_kernel(KernelRequest& request) {
  follow_input_layout(request);
  const Operand& input = request.inputs[0];
  const Operand& output = request.outputs[0];
  const std::int64_t size = size_of(output.dtype);
  const ViewLayout part = *slice_view(output, input.sizes, request.steps[0].attributes);
  return {[bytes = output.count() * size, offset = part.offset * size, is_empty = input.count() == 0,
           copy = StridedCopy(input.sizes, input.strides, part.strides, size),
           threads = request.threads](const KernelArgs& args) {
    std::fill_n(args.output<std::byte>(), bytes, std::byte{0});
    if (!is_empty) copy(args.inputs[0], args.output<std::byte>() + offset, threads);
  }};
}

Op unslice_op() {
  std::vector<AttributeSpec> attributes = slice_attributes();
  attributes.push_back(required(attr::size));
  const auto gradient = [](G g) {
    return slice(g.dy(), g.attribute(attr::axis), g.attribute(attr::start), g.attribute(attr::stop),
                 g.attribute(attr::step));
  };
  return {.name = "unslice",
          .summary = "zeros, with x in the place of a slice",
          .attributes = std::move(attributes),
          .precision = Precision::unchanged,
          .dtypes = same_dtype<Accepts::any>,
          .shapes = unslice_shape,
          .reference = unslice_kernel,
          .reference_takes_strides = true,
          .gradient = per_input({gradient}),
          .batch = batch_along_axis,
          .split = split_beside_axis};
}

Tensors batch_broadcast(const BatchCall& call) {
  const auto& shape = call.attributes.get(attr::shape);
  return {broadcast_to(aligned(call, 0, shape.rank()), with_front(call.size, shape))};
}

Shapes broadcast_shape(const OpCall& call) {
  require_broadcasts_to(call.shape(), call.attribute(attr::shape), "the input");
  return {call.attribute(attr::shape)};
}

Layout broadcast_view(const Operand& input, const Ints& sizes, const Attributes& /*attributes*/) {
  return ViewLayout{broadcast_strides(input.sizes, input.strides, sizes.size())};
}

}  // namespace

Tensor broadcast_zeros(const TensorType& type) {
  return broadcast_to(TensorLike(0).as(type.dtype), type.shape);
}

std::optional<SlicedRange> sliced_range(const Shape& shape, const Attributes& attributes) {
  const Slice slice(shape, attributes);
  if (slice.step != 1 || !slice.start.is_static() || !slice.length.is_static()) return std::nullopt;
  return SlicedRange{slice.axis, slice.start.value(), slice.length.value()};
}

Ops view_ops() {
  return {
      view_op(
          "reshape", "the same elements in another shape", {required(attr::shape)}, reshape_shape,
          reshape_view, [](G g) { return reshape(g.dy(), g.x().shape()); }, batch_reshape, split_reshape),
      view_op("transpose", "reorders the axes", {defaulted(attr::order, {})}, transpose_shape, transpose_view,
              transpose_gradient, batch_transpose, split_transpose),
      view_op("slice", "x[start:stop:step] on one axis", slice_attributes(), slice_shape, slice_view,
              slice_gradient, batch_along_axis, split_beside_axis),
      unslice_op(),
      view_op(
          "broadcast_to", "repeats axes of size 1", {required(attr::shape)}, broadcast_shape, broadcast_view,
          [](G g) { return g.dy(); }, batch_broadcast, split_elementwise),
  };
}

}  // namespace detail

using namespace detail;

Tensor reshape(const Located<Tensor>& x, const Shape& shape) {
  return apply_one(builtin(op::reshape), {x}, {attr::shape(shape)});
}

Tensor flatten(const Located<Tensor>& x, std::int64_t first) {
  if (!x.shape().has_rank() || x.rank() == 0) {
    if (first == 0) return reshape(x, {-1});
  }
  const Dim* merged = x.shape().begin() + x.shape().axis(first);
  Shape shape(x.shape().begin(), merged);
  shape.push_back(Shape(merged, x.shape().end()).count());
  return reshape(x, shape);
}

Tensor squeeze(const Located<Tensor>& x, const Ints& axes) {
  Shape shape = x.shape();
  const Ints sorted = sorted_axes(shape, axes);
  for (std::size_t i = sorted.size(); i-- > 0;) {
    const Dim& size = shape[sorted[i]];
    if (axes.empty() && !size.is_static())
      fail("squeeze: name the axes, since {} has symbolic sizes", x.type());
    if (!axes.empty() && differ(size, 1))
      fail("squeeze: axis {} of {} does not have size 1", sorted[i], x.type());
    if (!differ(size, 1)) shape.erase(sorted[i]);
  }
  return reshape(x, shape);
}

Tensor unsqueeze(const Located<Tensor>& x, const Ints& axes) {
  if (axes.empty()) return x;
  Shape shape = x.shape();
  for (const std::int64_t axis : sorted_axes(Shape(x.rank() + axes.size(), 1), axes)) shape.insert(axis, 1);
  return reshape(x, shape);
}

Tensor transpose(const Located<Tensor>& x, const Ints& order) {
  return apply_one(builtin(op::transpose), {x}, {attr::order(order)});
}

Tensor swap_axes(const Located<Tensor>& x, std::int64_t a, std::int64_t b) {
  Ints order = order_with_last(x.rank(), {});
  std::swap(order[x.shape().axis(a)], order[x.shape().axis(b)]);
  return transpose(x, order);
}

Tensor slice(const Located<Tensor>& x, std::int64_t axis, const std::optional<Dim>& start,
             const std::optional<Dim>& stop, std::int64_t step) {
  using Limits = std::numeric_limits<std::int64_t>;
  return apply_one(builtin(op::slice), {x},
                   {attr::axis(axis), attr::start(start.value_or(step < 0 ? Limits::max() : 0)),
                    attr::stop(stop.value_or(step < 0 ? Limits::min() : Limits::max())), attr::step(step)});
}

Tensor select(const Located<Tensor>& x, std::int64_t axis, const Dim& index) {
  const Dim position = index + x.dim(axis) * min(max(-index, 0), 1);
  if ((-1 - position).is_nonnegative() || (position - x.dim(axis)).is_nonnegative()) {
    fail<IndexError>("index {} is out of range for axis {} of {}", index, axis, x.type());
  }
  Shape shape = x.shape();
  shape.erase(shape.axis(axis));
  return reshape(slice(x, axis, position, position + 1), shape);
}

Tensors split(const Located<Tensor>& x, std::int64_t axis, const Shape& sizes) {
  Tensors pieces;
  Dim start = 0;
  for (const Dim& size : sizes) {
    if (size.is_static() && size.value() < 0) fail("split: the sizes {} cannot be negative", sizes);
    pieces.push_back(slice(x, axis, start, start + size));
    start = start + size;
  }
  if (differ(start, x.dim(axis)))
    fail("split: the sizes {} do not add up to axis {} of {}", sizes, axis, x.type());
  return pieces;
}

Tensor broadcast_to(const Located<Tensor>& x, const Shape& shape) {
  return apply_one(builtin(op::broadcast_to), {x}, {attr::shape(shape)});
}

}  // namespace engine
