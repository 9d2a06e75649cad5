// Operators that rearrange.
#include "engine/ops/debug.hpp"
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {
namespace {

Ints required_list(Call& call, std::size_t input, std::string_view name) {
  const std::optional<Ints> list = call.list(input, name);
  if (!list) fail<FileError>("its '{}' are missing", name);
  return *list;
}

bool is_known(const Shape& elements) { return std::ranges::count(elements, unknown_element()) == 0; }

Tensor convert_shape(Call& call) {
  const auto rank = static_cast<std::int64_t>(call[0].rank());
  const auto position = [&](std::int64_t bound) {
    return std::clamp<std::int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
  };
  const std::int64_t start = position(call.integer("start", 0));
  const std::int64_t end = std::max(start, position(call.integer("end", rank)));
  return sizes_as_tensor({call[0].shape().begin() + start, call[0].shape().begin() + end});
}

/// A symbol is never negative, so the run resolves a 0 or a -1 before it reads the sizes.
Shape measured_shape(const Tensor& x, Tensor wanted, bool zero_copies) {
  if (zero_copies)
    wanted = where(wanted == 0, with_length(sizes_as_tensor(x.shape()), 0, wanted.dim(0)), wanted);
  const Tensor others = maximum(prod(where(wanted == -1, 1, wanted)), 1);
  return tensor_as_sizes(
      where(wanted == -1, engine::floor_div(as_scalar(x.shape().count()), others), wanted));
}

/// A 0 in a shape copies the size of that axis. The exact expression would hide which sizes are equal, so it
/// is kept for the one case that is no guess about the inputs: a size from data that x has nothing to do
/// with.
Dim copied_if_zero(const Call& call, const Dim& size, std::int64_t axis) {
  const Shape& own = call[0].shape();
  if (size == 0) return call[0].dim(axis);
  if (size == unknown_element() || differ(size, 0) || axis >= std::ssize(own) || size == own[axis] ||
      call.assume_zero(1 - min(size, 1)))
    return size;
  const std::set<std::string> of_x = call.late_symbols(own.count());
  const auto is_shared = [&](const std::string& symbol) { return of_x.contains(symbol); };
  return std::ranges::any_of(call.late_symbols(size), is_shared) ? size
                                                                 : size + own[axis] * is_equal(size, 0);
}

Tensor convert_reshape(Call& call) {
  Shape shape = call.elements(1);
  const bool zero_copies = !call.flag("allowzero");
  const Shape measured = is_known(shape) ? shape : measured_shape(call[0], flatten(call[1]), zero_copies);
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (zero_copies) shape[axis] = copied_if_zero(call, shape[axis], axis);
    if (shape[axis] == unknown_element() || shape[axis] == -1) shape[axis] = measured[axis];
  }
  return reshape(call[0], shape);
}

Tensor convert_flatten(Call& call) {
  const Shape& shape = call[0].shape();
  const std::int64_t axis = call.integer("axis", 1);
  const Dim* split = std::cmp_equal(axis, shape.rank()) ? shape.end() : shape.begin() + shape.axis(axis);
  return reshape(call[0], {Shape(shape.begin(), split).count(), Shape(split, shape.end()).count()});
}

/// Only the length becomes a symbol, so that a window which moves needs no new plan.
Tensor slice_by_data(const Tensor& x, std::int64_t axis, const Tensor& start, const Tensor& end,
                     const Tensor& given_step) {
  const Tensor size = as_scalar(x.dim(axis));
  const Tensor step = minimum(maximum(given_step, -size - 1), size + 1);
  const Tensor low = where(step < 0, -1, 0);
  const auto position = [&](const Tensor& bound) {
    return minimum(maximum(where(bound < 0, bound + size, bound), low), size + low);
  };
  const Tensor first = maximum(position(start), minimum(size + low, 0));
  const Dim length = tensor_as_sizes(maximum(-engine::floor_div(first - position(end), step), 0))[0];
  return gather(x, arange(length) * step + first, axis);
}

Tensor convert_slice(Call& call) {
  const bool has_inputs = call.has_input(1);
  const Shape starts = has_inputs ? call.elements(1) : required_list(call, 1, "starts");
  const Shape ends = has_inputs ? call.elements(2) : required_list(call, 2, "ends");
  const std::optional<Ints> axes = call.list(3, "axes");
  const Shape steps = call.has_input(4) ? call.elements(4) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size() ||
      (axes && axes->size() != starts.size()))
    fail<FileError>("starts, ends, axes and steps differ in length");
  Tensor x = call[0];
  for (std::int64_t i = 0; i < std::ssize(starts); ++i) {
    const std::int64_t axis = axes ? (*axes)[i] : i;
    const auto element = [&](std::size_t input) {
      return call.has_input(input) ? cast(select(flatten(call[input]), 0, i), DType::int64) : as_scalar(1);
    };
    // Going backwards, a start before the axis is its first element.
    const auto start = [&] {
      const bool may_precede = steps[i].value() < 0 && starts[i] != -1 && !starts[i].is_nonnegative();
      return may_precede ? max(starts[i], -x.dim(axis)) : starts[i];
    };
    x = is_known({starts[i], ends[i]}) && steps[i].is_static()
            ? slice(x, axis, start(), ends[i], steps[i].value())
            : slice_by_data(x, axis, element(1), element(2), element(4));
  }
  return x;
}

Tensors convert_split(Call& call) {
  const std::int64_t axis = call.integer("axis", 0);
  const auto count = static_cast<std::int64_t>(call.output_count());
  if (count == 0 || call.integer("num_outputs", count) != count)
    fail<FileError>("num_outputs differs from the number of outputs");
  Shape sizes = call.has_input(1) ? call.sizes(1) : call.integers("split", {});
  if (sizes.empty()) {
    const Dim piece = (call[0].dim(axis) + (count - 1)) / count;
    sizes = Shape(count, piece);
    sizes.back() = call[0].dim(axis) - piece * (count - 1);
  }
  return split(call[0], axis, sizes);
}

Tensor convert_squeeze(Call& call) {
  const std::optional<Ints> axes = call.list(1, "axes");
  if (axes && !axes->empty()) return squeeze(call[0], *axes);
  Shape kept;
  for (const std::int64_t axis : axes_from(0, call[0])) {
    const Dim& size = call[0].dim(axis);
    const Condition is_one = is_equal(size, 1);
    const std::optional<bool> known = call.cases().known(is_one);
    if (!known) {
      call.cases().split_on(is_one);
      ensure(as_scalar(size) != 1,
             "too many ranks in this model depend on sizes; give this Squeeze its axes");
    }
    if (!known.value_or(false)) kept.push_back(size);
  }
  return reshape(call[0], kept);
}

/// The parts with the sizes of one that cannot be empty, or else the largest, on the other axes.
Tensors with_common_sizes(Tensors parts, std::int64_t axis) {
  const auto full =
      std::ranges::find_if(parts, [&](const Tensor& part) { return differ(part.dim(axis), 0); });
  Shape common = (full != parts.end() ? *full : parts[0]).shape();
  for (std::size_t i = 0; full == parts.end() && i < common.size(); ++i) {
    for (const Tensor& part : parts) common[i] = max(common[i], part.shape()[i]);
  }
  for (Tensor& part : parts) {
    const Shape shape = with_axis(common, axis, {part.dim(axis)});
    if (shape == part.shape()) continue;
    ensure(
        logical_or(sizes_as_tensor(shape) == sizes_as_tensor(part.shape()), as_scalar(part.dim(axis)) == 0),
        "the parts of a Concat differ on an axis that is not the joined one");
    part = reshape(part, shape);
  }
  return parts;
}

/// As in ONNX Runtime, a part that adds nothing need not agree with the others, so that [0, 0] can start any
/// collection.
Tensor convert_concat(Call& call) {
  const std::int64_t axis = call.required("axis").integer;
  Tensors parts = call.inputs();
  const auto has_same_rank = [&](const Tensor& part) {
    return part.shape().has_rank() && part.rank() == parts[0].rank();
  };
  if (!std::ranges::all_of(parts, has_same_rank)) return concat(parts, axis);
  const auto across = [&](const Tensor& part) { return with_axis(part.shape(), axis, {}); };
  const auto full = std::ranges::find_if(parts, [](const Tensor& part) { return part.shape().count() != 0; });
  const Shape common = across(full != parts.end() ? *full : parts[0]);
  std::erase_if(parts, [&](const Tensor& part) { return part.dim(axis) == 0 && across(part) != common; });

  // Sizes that follow from the inputs are taken to agree. Only a run can tell whether the others do.
  const auto agree = [&](const Dim& a, const Dim& b) {
    return a == b || (!differ(a, b) && call.assume_zero(a - b));
  };
  const bool is_plain =
      std::ranges::all_of(parts, [&](const Tensor& part) { return differ(part.dim(axis), 0); }) ||
      std::ranges::all_of(
          parts, [&](const Tensor& part) { return std::ranges::equal(across(part), common, agree); });
  return concat(is_plain ? parts : with_common_sizes(parts, axis), axis);
}

Tensor convert_tile(Call& call) {
  const Shape repeats = call.sizes(1);
  if (repeats.size() != call[0].rank()) fail("expected one repeat count per axis, got {}", repeats);
  return tile(call[0], repeats);
}

/// Pads one axis by gathering, so the amounts may depend on data. Without a border it adds `value`.
Tensor pad_by_gathering(const Tensor& x, std::int64_t axis, const Tensor& before, const Tensor& after,
                        const Dim& size, std::optional<Border> border, const TensorLike& value) {
  const Tensor length = as_scalar(x.dim(axis));
  if (!border) {
    const Tensor positions = arange(size) - before;
    return gather(with_length(x, axis, x.dim(axis) + 1, value),
                  where(logical_and(positions >= 0, positions < length), positions, -1), axis);
  }
  const Tensor kept = length + minimum(before, 0) + minimum(after, 0);
  return gather(x, index_within(arange(size) - maximum(before, 0), kept, *border) - minimum(before, 0), axis);
}

Tensor convert_pad(Call& call) {
  const std::string_view mode = call.choice("mode", {"constant", "edge", "reflect", "wrap"});
  std::optional<Border> border;
  if (mode != "constant")
    border = mode == "edge" ? Border::edge : mode == "wrap" ? Border::wrap : Border::reflect;
  Tensor x = call[0];
  const Shape pads = call.has_input(1) ? call.elements(1) : required_list(call, 1, "pads");
  const Ints axes = call.has_input(3) ? call.integers(3) : axes_from(0, x);
  if (pads.size() != 2 * axes.size()) fail("expected two pads per axis, got {}", pads);
  const TensorLike value = call.has_input(2) && call[2].shape().count() != 0
                               ? TensorLike(call[2])
                               : TensorLike(call.real("value", 0));

  const auto amount = [&](std::size_t i) {
    return is_known({pads[i]}) ? as_scalar(pads[i]) : select(call[1], 0, i);
  };
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0, end = axes.size(); i < axes.size(); ++i, ++end) {
    const bool are_known = is_known({pads[i], pads[end]});
    if (are_known && (!border || (pads[i].is_nonnegative() && pads[end].is_nonnegative()))) {
      before[x.shape().axis(axes[i])] = pads[i];
      after[x.shape().axis(axes[i])] = pads[end];
      continue;
    }
    const Dim& length = x.dim(axes[i]);
    const Dim size = are_known ? length + pads[i] + pads[end]
                               : tensor_as_sizes(as_scalar(length) + amount(i) + amount(end))[0];
    x = pad_by_gathering(x, axes[i], amount(i), amount(end), size, border, value);
  }
  return border ? pad(x, before, after, *border) : pad_or_crop(x, before, after, value);
}

Tensor convert_center_crop_pad(Call& call) {
  const Tensor& x = call[0];
  const Ints axes = call.integers("axes", axes_from(0, x));
  const Shape sizes = call.sizes(1);
  if (sizes.size() != axes.size()) fail("expected one size per axis, got {}", sizes);
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t axis = x.shape().axis(axes[i]);
    const Dim growth = sizes[i] - x.shape()[axis];
    before[axis] = max(growth, 0) / 2 - max(-growth, 0) / 2;
    after[axis] = growth - before[axis];
  }
  return pad_or_crop(x, before, after);
}

Converter between_depth_and_space(bool to_space) {
  return [to_space](Call& call) {
    require_rank(call[0], 4, 4);
    const Shape& x = call[0].shape();
    const Dim block = call.required("blocksize").integer;
    const bool depth_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
    if (!to_space) {
      const Tensor blocks = reshape(call[0], {x[0], x[1], x[2] / block, block, x[3] / block, block});
      return reshape(transpose(blocks, depth_first ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4}),
                     {x[0], x[1] * block * block, x[2] / block, x[3] / block});
    }
    const Dim channels = x[1] / (block * block);
    const Tensor blocks =
        reshape(call[0],
                with_axis(x, 1, depth_first ? Shape{block, block, channels} : Shape{channels, block, block}));
    return reshape(transpose(blocks, depth_first ? Ints{0, 3, 4, 1, 5, 2} : Ints{0, 1, 4, 2, 5, 3}),
                   {x[0], channels, x[2] * block, x[3] * block});
  };
}

}  // namespace

Converters shape_converters() {
  return {
      {"CenterCropPad", convert_center_crop_pad},
      {"Concat", convert_concat},
      {"DepthToSpace", between_depth_and_space(true)},
      {"Expand",
       [](Call& call) { return broadcast_to(call[0], broadcast_shapes(call[0].shape(), call.sizes(1))); }},
      {"Flatten", convert_flatten},
      {"Identity", [](Call& call) { return call.item(0); }},
      {"Pad", convert_pad},
      {"Reshape", convert_reshape},
      {"Shape", convert_shape},
      {"Size", [](Call& call) { return as_scalar(call[0].shape().count()); }},
      {"Slice", convert_slice},
      {"SpaceToDepth", between_depth_and_space(false)},
      {"Split", convert_split},
      {"Squeeze", convert_squeeze},
      {"Tile", convert_tile},
      {"Transpose", [](Call& call) { return transpose(call[0], call.integers("perm", {})); }},
      {"Unsqueeze", [](Call& call) { return unsqueeze(call[0], required_list(call, 1, "axes")); }},
  };
}

}  // namespace engine::detail::onnx
