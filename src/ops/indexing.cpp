#include "engine/ops/indexing.hpp"

#include <cstring>

#include "core/tensor_detail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/gathering.hpp"
#include "ops/splitting.hpp"

namespace engine {
namespace detail {
namespace {

DTypes indexed_dtype(const OpCall& call) {
  if (call.dtype(1) != DType::int32 && call.dtype(1) != DType::int64) {
    fail<TypeError>("indices must be int32 or int64, got {}; cast them", call.dtype(1));
  }
  return {call.dtype(0)};
}

Shapes gather_shape(const OpCall& call) {
  Shape shape = call.shape();
  std::size_t axis = shape.axis(call.attribute(attr::axis));
  shape.erase(axis);
  for (const Dim& dim : call.shape(1)) shape.insert(axis++, dim);
  return {shape};
}

Shapes gather_elements_shape(const OpCall& call) {
  const std::size_t axis = call.shape().axis(call.attribute(attr::axis));
  if (call.shape(1).size() != call.shape().size()) fail("the indices must have the input's rank");
  for (std::size_t i = 0; i < call.shape().size(); ++i) {
    if (i != axis && (call.shape(1)[i] - call.shape()[i] - 1).is_nonnegative())
      fail("the indices exceed the input on axis {}", i);
  }
  return {call.shape(1)};
}

Shapes gather_nd_shape(const OpCall& call) {
  const Shape& input = call.shape();
  Shape shape = call.shape(1);
  const auto batch_axes = call.attribute(attr::batch_axes);
  if (batch_axes < 0 || batch_axes >= std::ssize(shape))
    fail("batch_axes must be below the rank of the indices, got {}", batch_axes);
  const std::int64_t coordinates = shape.back().value();
  if (coordinates < 1 || batch_axes + coordinates > std::ssize(input))
    fail("{} coordinates do not fit the input's rank", coordinates);
  for (std::int64_t axis = 0; axis < batch_axes; ++axis) {
    if (differ(shape[axis], input[axis])) fail("the input and the indices differ on batch axis {}", axis);
  }
  shape.pop_back();
  for (std::size_t axis = batch_axes + coordinates; axis < input.size(); ++axis) shape.push_back(input[axis]);
  return {shape};
}

/// A gather, or its adjoint, on a piece of the table. An index of another rank's row gives and gets zeros.
Tensors look_up_in_piece(const PieceCall& piece, std::size_t axis, bool is_adjoint) {
  if (piece.count[axis] == 1) return engine::apply(piece.op, piece.inputs, piece.attributes);
  const Shape& table = is_adjoint ? piece.attributes.get(attr::shape) : piece.inputs[0].shape();
  const Tensor rows = reshape(sizes_as_tensor({table[axis]}), {});
  const Tensor all_rows = rows * piece.count[axis];
  const Tensor given = cast(piece.inputs[1], DType::int64);
  const Tensor row = where(given < 0, given + all_rows, given);
  ensure(logical_and(row >= 0, row < all_rows), "an index is out of range for a sharded table");
  const Tensor is_own = floor_div(row, rows) == piece.index[axis];
  Shape spread = given.shape();
  for (std::size_t later = axis + 1; later < table.size(); ++later) spread.push_back(1);
  const auto own = [&](const Tensor& x) {
    return where(reshape(is_own, spread), x, TensorLike(0).as(x.dtype()));
  };
  const Tensor result = apply_one(piece.op, {is_adjoint ? own(piece.inputs[0]) : piece.inputs[0], row % rows},
                                  piece.attributes);
  return {is_adjoint ? result : own(result)};
}

Splitting split_lookup(const SplitCall& call, bool is_adjoint) {
  const Shape& table = is_adjoint ? call.outputs[0].shape : call.shape();
  const std::size_t axis = table.axis(call.attribute(attr::axis));
  Splitting splitting{{leading_labels(table.size()), {}, leading_labels(table.size())}};
  splitting.labels[2].erase(axis);
  for (std::size_t i = 0; i < call.shape(1).size(); ++i) {
    splitting.labels[1].push_back(static_cast<std::int64_t>(table.size() + i));
    splitting.labels[2].insert(axis + i, splitting.labels[1].back());
  }
  if (is_adjoint) std::swap(splitting.labels[0], splitting.labels[2]);
  splitting.compute = [=](const PieceCall& piece) { return look_up_in_piece(piece, axis, is_adjoint); };
  return splitting;
}

/// A gather, and the scatter that is its gradient.
Ops adjoint_pair(op::Id reader, op::Id adder, const std::string& what, AttributeKey<std::int64_t> key,
                 Shapes (*shapes)(const OpCall&), Kernel (*kernel)(KernelRequest&)) {
  const Op gather{.name = std::string(op::name(reader)),
                  .summary = what,
                  .inputs = 2,
                  .attributes = {defaulted(key, 0)},
                  .precision = Precision::unchanged,
                  .dtypes = indexed_dtype,
                  .shapes = shapes,
                  .reference = kernel,
                  .reference_takes_strides = true,
                  .is_lookup = true,
                  .gradient = [=](G g) {
                    return engine::apply(builtin(adder), Tensors{g.dy(), g.x(1)},
                                         {key(g.attribute(key)), attr::shape(g.x().shape())});
                  }};

  Op scatter = gather;
  scatter.name = op::name(adder);
  scatter.summary = fmt::format("zeros, with x added where {} would read it", gather.name);
  scatter.attributes.push_back(required(attr::shape));
  scatter.reference_takes_strides = scatter.is_lookup = false;
  scatter.dtypes = [](const OpCall& call) {
    common_dtype(call.inputs.first(1), Accepts::numbers);
    return indexed_dtype(call);
  };
  scatter.shapes = [shapes](const OpCall& call) {
    const std::array gathered{TensorType{call.dtype(), call.attribute(attr::shape)}, call.inputs[1]};
    validate(gathered[0]);
    const Shape expected = shapes({gathered, call.attributes})[0];
    if (!std::ranges::equal(expected, call.shape(), std::not_fn(differ)))
      fail("x must have the shape {}", expected);
    return Shapes{gathered[0].shape};
  };
  scatter.reference = [kernel](KernelRequest& request) {
    const Operand& output = request.outputs[0];
    return Kernel{
        [add = kernel(request).run, bytes = output.count() * size_of(output.dtype)](const KernelArgs& args) {
          std::memset(args.outputs[0], 0, bytes);
          add(args);
        }};
  };
  scatter.gradient = [=](G g) {
    return engine::apply(builtin(reader), Tensors{g.dy(), g.x(1)}, {key(g.attribute(key))});
  };
  return {gather, scatter};
}

Tensors batch_gather(const BatchCall& call) {
  if (!call.batched[1]) return batch_along_axis(call);
  if (call.batched[0]) return {};
  const auto axis = static_cast<std::int64_t>(example_shape(call, 0).axis(call.attributes.get(attr::axis)));
  return {move_axis(gather(call.inputs[0], call.inputs[1], axis), axis, 0)};
}

Op weighted_gather_op() {
  const auto dtypes = [](const OpCall& call) {
    common_dtype(std::array{call.inputs[0], call.inputs[2]}, Accepts::floats);
    return indexed_dtype(call);
  };
  const auto shapes = [](const OpCall& call) {
    if (call.shape(1).empty() || !std::ranges::equal(call.shape(1), call.shape(2), std::not_fn(differ)))
      fail(
          "the indices and the weights must have one shape, with the terms of each sum along its first axis");
    Shapes gathered = gather_shape(call);
    gathered[0].erase(call.shape().axis(call.attribute(attr::axis)));
    return gathered;
  };
  const auto by_parts = [](const Tensors& inputs, const Attributes& attributes) {
    const std::size_t axis = inputs[0].shape().axis(attributes.get(attr::axis));
    Shape spread = inputs[2].shape();
    for (std::size_t later = axis + 1; later < inputs[0].rank(); ++later) spread.push_back(1);
    const auto at = static_cast<std::int64_t>(axis);
    return Tensors{cast(sum(gather(widened(inputs[0]), inputs[1], at) * reshape(inputs[2], spread), {at}),
                        inputs[0].dtype())};
  };
  return {
      .name = "weighted_gather",
      .summary =
          "sums of slices of x along an axis, from indices and weights of [terms, ...]; as in interpolation",
      .inputs = 3,
      .attributes = {defaulted(attr::axis, 0)},
      .dtypes = dtypes,
      .shapes = shapes,
      .decompose = by_parts,
      .flops_per_element = [](const OpCall& call) { return 2 * call.shape(1)[0]; }};
}

}  // namespace

Ops indexing_ops() {
  Ops slices = adjoint_pair(op::gather, op::scatter_add, "slices of x at indices along an axis", attr::axis,
                            gather_shape, gather_kernel);
  Ops elements =
      adjoint_pair(op::gather_elements, op::scatter_add_elements, "one element of x per index along an axis",
                   attr::axis, gather_elements_shape, gather_elements_kernel);
  const Ops tuples = adjoint_pair(op::gather_nd, op::scatter_add_nd, "slices of x at tuples of coordinates",
                                  attr::batch_axes, gather_nd_shape, gather_nd_kernel);
  slices[0].batch = batch_gather;
  slices[0].split = [](const SplitCall& call) { return split_lookup(call, false); };
  slices[1].split = [](const SplitCall& call) { return split_lookup(call, true); };
  elements[0].split = elements[1].split = split_beside_axis;
  elements[0].batch = [](const BatchCall& call) { return batch_along_axis(with_all_batched(call)); };
  return {slices[0], slices[1], elements[0], elements[1], tuples[0], tuples[1], weighted_gather_op()};
}

}  // namespace detail

using namespace detail;

Tensor gather(const Located<Tensor>& x, const Tensor& indices, std::int64_t axis) {
  return apply_one(builtin(op::gather), {x, indices}, {attr::axis(axis)});
}

Tensor gather_elements(const Located<Tensor>& x, const Tensor& indices, std::int64_t axis) {
  return apply_one(builtin(op::gather_elements), {x, indices}, {attr::axis(axis)});
}

Tensor gather_nd(const Located<Tensor>& x, const Tensor& indices, std::int64_t batch_axes) {
  return apply_one(builtin(op::gather_nd), {x, indices}, {attr::batch_axes(batch_axes)});
}

}  // namespace engine
