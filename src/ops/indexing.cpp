#include "engine/ops/indexing.hpp"

#include <cstring>

#include "ops/families.hpp"
#include "ops/layout.hpp"

namespace engine {
namespace detail {
namespace {

DTypes indexed_dtype(const OpCall& call) {
  if (call.dtype(1) != DType::int32 && call.dtype(1) != DType::int64) {
    fail<TypeError>("indices must be int32 or int64, got {}; cast them", call.dtype(1));
  }
  return {call.dtype(0)};
}

/// Reads indices and moves slices of one of the gather operators.
class Gatherer {
 public:
  /// A slice is the input's axes from `first_sliced_axis` on.
  Gatherer(const KernelRequest& request, std::size_t first_sliced_axis)
      : wide_(request.inputs[1].dtype == DType::int64), element_size_(size_of(request.inputs[0].dtype)) {
    const Ints& sizes = request.inputs[0].sizes;
    slice_bytes_ = product({sizes.begin() + first_sliced_axis, sizes.end()}) * element_size_;
  }

  std::int64_t index(const KernelArgs& args, std::int64_t at, std::int64_t size) const {
    const std::int64_t index = wide_ ? args.input<std::int64_t>(1)[at] : args.input<std::int32_t>(1)[at];
    if (index < -size || index >= size)
      fail<IndexError>("the index {} is out of range [{}, {})", index, -size, size);
    return index < 0 ? index + size : index;
  }

  void move(const KernelArgs& args, std::int64_t input_offset, std::int64_t output_slice) const {
    std::memcpy(args.output<std::byte>() + output_slice * slice_bytes_,
                args.input<std::byte>(0) + input_offset * element_size_, slice_bytes_);
  }

 private:
  bool wide_;
  std::int64_t element_size_;
  std::int64_t slice_bytes_;
};

std::size_t gathered_axis(const KernelRequest& request) {
  return Shape(request.inputs[0].sizes).axis(request.attribute<std::int64_t>("axis"));
}

Shapes gather_shape(const OpCall& call) {
  Shape shape = call.shape();
  std::size_t axis = shape.axis(call.attribute<std::int64_t>("axis"));
  shape.erase(axis);
  for (const Dim& dim : call.shape(1)) shape.insert(axis++, dim);
  return {shape};
}

Kernel gather_kernel(KernelRequest& request) {
  const Operand& input = request.inputs[0];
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
  const std::size_t axis = call.shape().axis(call.attribute<std::int64_t>("axis"));
  if (call.shape(1).size() != call.shape().size()) fail("the indices must have the input's rank");
  for (std::size_t i = 0; i < call.shape().size(); ++i) {
    if (i != axis && (call.shape(1)[i] - call.shape()[i] - 1).is_nonnegative())
      fail("the indices exceed the input on axis {}", i);
  }
  return {call.shape(1)};
}

Kernel gather_elements_kernel(KernelRequest& request) {
  const Operand& input = request.inputs[0];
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
  const auto batch_axes = call.attribute<std::int64_t>("batch_axes");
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
  const Operand& input = request.inputs[0];
  const auto batch_axes = static_cast<std::size_t>(request.attribute<std::int64_t>("batch_axes"));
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

Op gather_op(std::string name, std::string summary, std::string attribute, Shapes (*shapes)(const OpCall&),
             Kernel (*reference)(KernelRequest&)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .inputs = 2,
          .attributes = {{std::move(attribute), 0}},
          .dtypes = indexed_dtype,
          .shapes = shapes,
          .reference = reference};
}

}  // namespace

Ops indexing_ops() {
  return {
      gather_op("gather", "slices of x at indices along an axis", "axis", gather_shape, gather_kernel),
      gather_op("gather_elements", "one element of x per index along an axis", "axis", gather_elements_shape,
                gather_elements_kernel),
      gather_op("gather_nd", "slices of x at tuples of coordinates", "batch_axes", gather_nd_shape,
                gather_nd_kernel),
  };
}

}  // namespace detail

Tensor gather(const Tensor& x, const Tensor& indices, std::int64_t axis) {
  return apply_one(detail::builtin<"gather">(), {x, indices}, {{"axis", axis}});
}

Tensor gather_elements(const Tensor& x, const Tensor& indices, std::int64_t axis) {
  return apply_one(detail::builtin<"gather_elements">(), {x, indices}, {{"axis", axis}});
}

Tensor gather_nd(const Tensor& x, const Tensor& indices, std::int64_t batch_axes) {
  return apply_one(detail::builtin<"gather_nd">(), {x, indices}, {{"batch_axes", batch_axes}});
}

}  // namespace engine
