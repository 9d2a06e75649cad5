#include "engine/ops/indexing.hpp"

#include <cstring>

#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/scalar_math.hpp"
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

bool scatters(const KernelRequest& request) { return request.steps[0].attributes.has(attr::shape); }

/// The tensor that the indices point into.
const Operand& indexed(const KernelRequest& request) {
  return scatters(request) ? request.outputs[0] : request.inputs[0];
}

template <class T>
void add_slice(std::byte* to, const std::byte* from, std::int64_t bytes) {
  T* sums = reinterpret_cast<T*>(to);
  for (std::int64_t i = 0; i < bytes / std::int64_t{sizeof(T)}; ++i)
    sums[i] = static_cast<T>(wrapping<Computed<T>>(sums[i]) +
                             wrapping<Computed<T>>(reinterpret_cast<const T*>(from)[i]));
}

/// Reads indices and moves slices of a gather operator or, the other way, of its scatter.
class Gatherer {
 public:
  /// A slice is the input's axes from `first_sliced_axis` on.
  Gatherer(const KernelRequest& request, std::size_t first_sliced_axis)
      : wide_(request.inputs[1].dtype == DType::int64), element_size_(size_of(request.inputs[0].dtype)) {
    if (scatters(request)) add_ = dispatch(request.inputs[0].dtype, []<class T>() { return add_slice<T>; });
    const Ints& sizes = indexed(request).sizes;
    slice_bytes_ = product({sizes.begin() + first_sliced_axis, sizes.end()}) * element_size_;
  }

  std::int64_t index(const KernelArgs& args, std::int64_t at, std::int64_t size) const {
    const std::int64_t index = wide_ ? args.input<std::int64_t>(1)[at] : args.input<std::int32_t>(1)[at];
    if (index < -size || index >= size)
      fail<IndexError>("the index {} is out of range [{}, {})", index, -size, size);
    return index < 0 ? index + size : index;
  }

  void move(const KernelArgs& args, std::int64_t indexed_offset, std::int64_t slice) const {
    const std::int64_t whole = indexed_offset * element_size_;
    const std::int64_t part = slice * slice_bytes_;
    if (add_ != nullptr)
      return add_(args.output<std::byte>() + whole, args.input<std::byte>(0) + part, slice_bytes_);
    std::memcpy(args.output<std::byte>() + part, args.input<std::byte>(0) + whole, slice_bytes_);
  }

 private:
  bool wide_;
  std::int64_t element_size_;
  std::int64_t slice_bytes_;
  void (*add_)(std::byte*, const std::byte*, std::int64_t) = nullptr;
};

std::size_t gathered_axis(const KernelRequest& request) {
  return Shape(indexed(request).sizes).axis(request.attribute(attr::axis));
}

Shapes gather_shape(const OpCall& call) {
  Shape shape = call.shape();
  std::size_t axis = shape.axis(call.attribute(attr::axis));
  shape.erase(axis);
  for (const Dim& dim : call.shape(1)) shape.insert(axis++, dim);
  return {shape};
}

/// A few slices of a view are read where they are. In a loop, a copy of it all would be made in each step.
Kernel strided_gather_kernel(const KernelRequest& request, std::size_t axis) {
  const Operand& input = request.inputs[0];
  const std::int64_t count = request.inputs[1].count();
  Ints sizes = input.sizes;
  sizes[axis] = count;
  const Ints output_strides = contiguous_strides(sizes);
  sizes[axis] = 1;
  const std::int64_t bytes = size_of(input.dtype);
  return {[count, gatherer = Gatherer(request, axis + 1),
           copy = StridedCopy(sizes, input.strides, output_strides, bytes), size = input.sizes[axis],
           from = input.strides[axis] * bytes, to = output_strides[axis] * bytes](const KernelArgs& args) {
    for (std::int64_t i = 0; i < count; ++i)
      copy(args.input<std::byte>(0) + gatherer.index(args, i, size) * from,
           args.output<std::byte>() + i * to);
  }};
}

Kernel gather_kernel(KernelRequest& request) {
  request.inputs[1].require_contiguous();
  if (const Operand& x = request.inputs[0]; !scatters(request) &&
                                            !same_layout(x.sizes, x.strides, contiguous_strides(x.sizes)) &&
                                            request.inputs[1].count() < x.sizes[gathered_axis(request)])
    return strided_gather_kernel(request, gathered_axis(request));
  request.inputs[0].require_contiguous();
  const Operand& input = indexed(request);
  const std::size_t axis = gathered_axis(request);
  const std::int64_t outer = product({input.sizes.begin(), axis});
  const std::int64_t count = request.inputs[1].count();
  return {[=, gatherer = Gatherer(request, axis + 1), size = input.sizes[axis],
           stride = input.strides[axis]](const KernelArgs& args) {
    for (std::int64_t o = 0; o < outer; ++o) {
      for (std::int64_t i = 0; i < count; ++i) {
        gatherer.move(args, (o * size + gatherer.index(args, i, size)) * stride, o * count + i);
      }
    }
  }};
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

Kernel gather_elements_kernel(KernelRequest& request) {
  const Operand& input = indexed(request);
  const std::size_t axis = gathered_axis(request);
  Ints other_strides = input.strides;
  other_strides[axis] = 0;
  return {[=, gatherer = Gatherer(request, input.sizes.size()), sizes = request.inputs[1].sizes,
           size = input.sizes[axis], stride = input.strides[axis]](const KernelArgs& args) {
    for (std::int64_t i = 0, count = product(sizes); i < count; ++i) {
      gatherer.move(
          args, offset_at(i, sizes, other_strides, sizes.size()) + gatherer.index(args, i, size) * stride, i);
    }
  }};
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

Kernel gather_nd_kernel(KernelRequest& request) {
  const Operand& input = indexed(request);
  const auto batch_axes = static_cast<std::size_t>(request.attribute(attr::batch_axes));
  const std::int64_t coordinates = request.inputs[1].sizes.back();
  const std::int64_t count = request.inputs[1].count() / coordinates;
  const std::int64_t per_batch = count / product({input.sizes.begin(), batch_axes});
  return {[=, gatherer = Gatherer(request, batch_axes + coordinates), sizes = input.sizes,
           strides = input.strides](const KernelArgs& args) {
    for (std::int64_t i = 0; i < count; ++i) {
      std::int64_t offset = offset_at(i / per_batch, sizes, strides, batch_axes);
      for (std::int64_t c = 0; c < coordinates; ++c) {
        offset += gatherer.index(args, i * coordinates + c, sizes[batch_axes + c]) * strides[batch_axes + c];
      }
      gatherer.move(args, offset, i);
    }
  }};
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
                  .is_lookup = true,
                  .gradient = [=](G g) {
                    return engine::apply(builtin(adder), Tensors{g.dy(), g.x(1)},
                                         {key(g.attribute(key)), attr::shape(g.x().shape())});
                  }};

  Op scatter = gather;
  scatter.name = op::name(adder);
  scatter.summary = fmt::format("zeros, with x added where {} would read it", gather.name);
  scatter.attributes.push_back(required(attr::shape));
  scatter.is_lookup = false;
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

}  // namespace

Ops indexing_ops() {
  Ops slices = adjoint_pair(op::gather, op::scatter_add, "slices of x at indices along an axis", attr::axis,
                            gather_shape, gather_kernel);
  Ops elements =
      adjoint_pair(op::gather_elements, op::scatter_add_elements, "one element of x per index along an axis",
                   attr::axis, gather_elements_shape, gather_elements_kernel);
  const Ops tuples = adjoint_pair(op::gather_nd, op::scatter_add_nd, "slices of x at tuples of coordinates",
                                  attr::batch_axes, gather_nd_shape, gather_nd_kernel);
  slices[0].reference_takes_strides = true;
  slices[0].batch = batch_gather;
  slices[0].split = [](const SplitCall& call) { return split_lookup(call, false); };
  slices[1].split = [](const SplitCall& call) { return split_lookup(call, true); };
  elements[0].split = elements[1].split = split_beside_axis;
  elements[0].batch = [](const BatchCall& call) { return batch_along_axis(with_all_batched(call)); };
  return {slices[0], slices[1], elements[0], elements[1], tuples[0], tuples[1]};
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
