// Operators that rearrange or index.
#include "engine/ops/creation.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {
namespace {

Shape required_list(Call& call, std::size_t input, std::string_view name) {
  const std::optional<Shape> list = call.list(input, name);
  if (!list) fail<FileError>("its '{}' are missing", name);
  return *list;
}

Tensor convert_shape(Call& call) {
  const auto rank = static_cast<std::int64_t>(call[0].rank());
  const auto position = [&](std::int64_t bound) {
    return std::clamp<std::int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
  };
  const std::int64_t start = position(call.integer("start", 0));
  const std::int64_t end = std::max(start, position(call.integer("end", rank)));
  return sizes_as_tensor({call[0].shape().begin() + start, call[0].shape().begin() + end});
}

Tensor convert_reshape(Call& call) {
  Shape shape = call.dims(1);
  const bool zero_copies = !call.flag("allowzero");
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && zero_copies) shape[axis] = call[0].dim(axis);
  }
  return reshape(call[0], shape);
}

Tensor convert_flatten(Call& call) {
  const Shape& shape = call[0].shape();
  const std::int64_t axis = call.integer("axis", 1);
  const Dim* split = std::cmp_equal(axis, shape.rank()) ? shape.end() : shape.begin() + shape.axis(axis);
  return reshape(call[0], {Shape(shape.begin(), split).count(), Shape(split, shape.end()).count()});
}

Tensor convert_slice(Call& call) {
  const Shape starts = required_list(call, 1, "starts");
  const Shape ends = required_list(call, 2, "ends");
  const std::optional<Shape> axes = call.list(3, "axes");
  const Ints steps = call.has_input(4) ? call.integers(4) : Ints(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size() ||
      (axes && axes->size() != starts.size())) {
    fail<FileError>("starts, ends, axes and steps differ in length");
  }
  Tensor result = call[0];
  for (std::int64_t i = 0; i < std::ssize(starts); ++i)
    result = slice(result, axes ? (*axes)[i].value() : i, starts[i], ends[i], steps[i]);
  return result;
}

Tensors convert_split(Call& call) {
  const std::int64_t axis = call.integer("axis", 0);
  std::optional<Shape> sizes = call.list(1, "split");
  const auto count = static_cast<std::int64_t>(call.output_count());
  if (count == 0 || call.integer("num_outputs", count) != count)
    fail<FileError>("num_outputs differs from the number of outputs");
  if (!sizes) {
    const Dim piece = (call[0].dim(axis) + (count - 1)) / count;
    sizes = Shape(count, piece);
    sizes->back() = call[0].dim(axis) - piece * (count - 1);
  }
  return split(call[0], axis, *sizes);
}

Tensor convert_tile(Call& call) {
  const Shape repeats = call.dims(1);
  if (repeats.size() != call[0].rank()) fail("expected one repeat count per axis, got {}", repeats);
  Shape single;
  Shape repeated;
  Shape merged;
  for (std::size_t axis = 0; axis < repeats.size(); ++axis) {
    const Dim& size = call[0].shape()[axis];
    for (const Dim& dim : {Dim(1), size}) single.push_back(dim);
    for (const Dim& dim : {repeats[axis], size}) repeated.push_back(dim);
    merged.push_back(repeats[axis] * size);
  }
  return reshape(broadcast_to(reshape(call[0], single), repeated), merged);
}

Tensor convert_pad(Call& call) {
  if (const std::string_view mode = call.text("mode", "constant"); mode != "constant")
    unsupported("the mode '{}'", mode);
  Tensor x = call[0];
  const Shape pads = required_list(call, 1, "pads");
  const std::size_t count = pads.size() / 2;
  const Ints axes = call.has_input(3) ? call.integers(3) : Ints();
  if (pads.size() != 2 * (call.has_input(3) ? axes.size() : x.rank()))
    fail("expected two pads per axis, got {}", pads);
  const auto axis_of = [&](std::size_t i) { return axes.empty() ? i : x.shape().axis(axes[i]); };
  Shape before(x.rank());
  Shape after(x.rank());
  for (std::size_t i = 0; i < count; ++i) {
    before[axis_of(i)] = max(pads[i], 0);
    after[axis_of(i)] = max(pads[count + i], 0);
  }
  x = pad(x, before, after, call.has_input(2) ? TensorLike(call[2]) : TensorLike(call.real("value", 0)));
  // Negative pads crop, possibly into the padding at the other end.
  for (std::size_t i = 0; i < count; ++i) {
    if (pads[i].is_nonnegative() && pads[count + i].is_nonnegative()) continue;
    const auto axis = static_cast<std::int64_t>(axis_of(i));
    x = slice(x, axis, max(-pads[i], 0), max(x.dim(axis) + min(pads[count + i], 0), 0));
  }
  return x;
}

}  // namespace

Converters shape_converters() {
  return {
      {"Concat", [](Call& call) { return concat(call.inputs(), call.required("axis").integer); }},
      {"Expand",
       [](Call& call) { return broadcast_to(call[0], broadcast_shapes(call[0].shape(), call.dims(1))); }},
      {"Flatten", convert_flatten},
      {"Gather", [](Call& call) { return gather(call[0], call[1], call.integer("axis", 0)); }},
      {"GatherElements",
       [](Call& call) { return gather_elements(call[0], call[1], call.integer("axis", 0)); }},
      {"GatherND", [](Call& call) { return gather_nd(call[0], call[1], call.integer("batch_dims", 0)); }},
      {"Identity", [](Call& call) { return call[0]; }},
      {"Pad", convert_pad},
      {"Reshape", convert_reshape},
      {"Shape", convert_shape},
      {"Size", [](Call& call) { return reshape(sizes_as_tensor({call[0].shape().count()}), {}); }},
      {"Slice", convert_slice},
      {"Split", convert_split},
      {"Squeeze",
       [](Call& call) { return squeeze(call[0], call.list(1, "axes").value_or(Shape()).sizes()); }},
      {"Tile", convert_tile},
      {"Transpose", [](Call& call) { return transpose(call[0], call.integers("perm", {})); }},
      {"Unsqueeze", [](Call& call) { return unsqueeze(call[0], required_list(call, 1, "axes").sizes()); }},
  };
}

}  // namespace engine::detail::onnx
