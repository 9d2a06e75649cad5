// Operators that pick elements by position: slices, gathers, padding and resizing.
#include "engine/ops/indexing.hpp"

#include <bitset>

#include "core/text.hpp"
#include "engine/ops/clip.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "io/mindspore/converter.hpp"
#include "ops/shaping.hpp"

namespace engine::detail::mindir {
namespace {

/// A position that is computed from data stays a tensor.
Tensor pick(const Tensor& x, std::int64_t axis, const Item& index) {
  const bool is_computed = index.is<Tensor>() && index.tensor().is_traced();
  return is_computed ? gather(x, reshape(index.tensor(), {}), axis) : select(x, axis, index.dim());
}

/// Entry i of begin, end and strides is part i of a Python subscript. The masks say what kind of part it is.
Item convert_strided_slice(Call& call) {
  const auto entries = [&](std::size_t input, std::string_view name) {
    const Item list = call.option(input, name);
    return list.is<Tuple>() ? list.items() : tuple_of(list.dims()).items();
  };
  const Items begin = entries(1, "begin");
  const Items end = entries(2, "end");
  const Ints strides = call.option(3, "strides").integers();
  if (begin.size() != strides.size() || end.size() != strides.size() || strides.size() > max_rank)
    fail("begin, end and strides must have one length, of at most {}", max_rank);
  const auto mask = [&](std::size_t input, std::string_view name) {
    return std::bitset<max_rank>(call.integer(input, name, 0));
  };
  const auto has_no_begin = mask(4, "begin_mask");
  const auto has_no_end = mask(5, "end_mask");
  const auto is_ellipsis = mask(6, "ellipsis_mask");
  const auto is_new_axis = mask(7, "new_axis_mask");
  const auto is_index = mask(8, "shrink_axis_mask");

  Tensor x = call[0];
  std::int64_t axis = 0;
  for (std::size_t i = 0; i < strides.size(); ++i) {
    if (is_ellipsis[i]) {
      axis = static_cast<std::int64_t>(x.rank());
      for (std::size_t later = i + 1; later < strides.size(); ++later) axis -= is_new_axis[later] ? 0 : 1;
    } else if (is_new_axis[i]) {
      x = unsqueeze(x, {axis++});
    } else if (is_index[i]) {
      x = pick(x, axis, begin[i]);
    } else {
      x = slice(x, axis++, has_no_begin[i] ? std::nullopt : std::optional(begin[i].dim()),
                has_no_end[i] ? std::nullopt : std::optional(end[i].dim()), strides[i]);
    }
  }
  return x;
}

Item convert_slice(Call& call) {
  const Shape begin = call.option(1, "begin").dims();
  const Shape sizes = call.option(2, "size").dims();
  if (begin.size() != sizes.size()) fail("begin and size must have one length");
  Tensor x = call[0];
  for (std::int64_t axis = 0; axis < std::ssize(begin); ++axis)
    x = slice(x, axis, begin[axis], sizes[axis] == -1 ? x.dim(axis) : begin[axis] + sizes[axis]);
  return x;
}

Item convert_slice_axis(Call& call) {
  return slice(call[0], call.input(1).integer(), call.input(2).dim(), call.input(3).dim(),
               call.integer(4, "step", 1));
}

Item convert_narrow(Call& call) {
  const std::int64_t axis = call.input(1).integer();
  return slice(slice(call[0], axis, call.input(2).dim()), axis, 0, call.input(3).dim());
}

Item convert_gather(Call& call) {
  if (call.integer(3, "batch_dims", 0) != 0) unsupported("batch_dims");
  return gather(call[0], call[1], call.option(2, "axis").integer());
}

Tensor reversed(const Tensor& x, std::int64_t axis) { return slice(x, axis, {}, {}, -1); }

Item convert_reverse(Call& call) {
  Tensor x = call[0];
  for (const std::int64_t axis : call.option(1, "axis").integers()) x = reversed(x, axis);
  return x;
}

Item convert_roll(Call& call) {
  const Shape shifts = call.option(1, "shift").dims();
  const Ints axes = call.option(2, "axis").integers();
  if (axes.size() != shifts.size()) unsupported("a shift without an axis");
  Tensor x = call[0];
  for (std::size_t i = 0; i < axes.size(); ++i) x = roll(x, shifts[i], axes[i]);
  return x;
}

Item convert_reverse_sequence(Call& call) {
  const Tensor x = call[0];
  const std::int64_t time = call.attribute("seq_dim").integer();
  const Tensor steps = along_axis(arange(x.dim(time)), x.shape().axis(time), x.rank());
  const Tensor lengths =
      along_axis(call[1], x.shape().axis(call.attribute("batch_dim", Dim(0)).integer()), x.rank());
  return gather_elements(x, broadcast_to(where(steps < lengths, lengths - 1 - steps, steps), x.shape()),
                         time);
}

/// `amounts` has a pair for each axis from the first, or else for some from the last. A negative one crops.
Tensor pad_axes(Tensor x, const Shape& amounts, bool from_last, std::string_view mode,
                const TensorLike& value) {
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * x.rank())
    fail("the paddings {} do not fit {}", amounts, x.type());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    const auto axis = static_cast<std::int64_t>(from_last ? x.rank() - 1 - pair : pair);
    const Dim& first = amounts[2 * pair];
    const Dim& last = amounts[2 * pair + 1];
    if (first == 0 && last == 0) continue;
    const Dim size = x.dim(axis);
    if (mode == "constant") {
      x = slice(x, axis, max(-first, 0), size - max(-last, 0));
      before[axis] = max(first, 0);
      after[axis] = max(last, 0);
      continue;
    }
    static const std::map<std::string_view, Border> borders{{"edge", Border::edge},
                                                            {"circular", Border::wrap},
                                                            {"reflect", Border::reflect},
                                                            {"symmetric", Border::symmetric}};
    if (!borders.contains(mode)) unsupported("the mode '{}'", mode);
    x = gather(x, index_within(arange(-first, size + last), size, borders.at(mode)), axis);
  }
  return mode == "constant" ? pad(x, before, after, value) : x;
}

Converter scatter(Scatter combine) {
  return [combine](Call& call) { return scatter_nd(call[0], call[1], call[2], combine); };
}

Item convert_pad(Call& call) {
  return pad_axes(call[0], call.option(1, "paddings").dims(), false,
                  lower_case(call.attribute("mode", std::string_view("constant")).text()), 0);
}

Item convert_pad_from_last(Call& call) {
  if (call.attribute("paddings_contiguous", true).integer() == 0) unsupported("paddings_contiguous=False");
  return pad_axes(call[0], call.option(1, "paddings").dims(), true,
                  call.attribute("mode", std::string_view("constant")).text(),
                  call.input(2).is<None>() ? TensorLike(0) : call.operand(2));
}

/// The last two axes get the new sizes.
Converter resize(bool is_linear) {
  return [is_linear](Call& call) {
    const Shape sizes = call.option(1, "size").dims();
    const bool aligns_corners = call.flag(2, "align_corners");
    const bool centres_pixels = call.flag(3, "half_pixel_centers");
    call.require_channels_first();
    if (sizes.size() != 2) fail("expected a height and a width, got {}", sizes);
    Tensor x = call[0];
    for (const std::int64_t axis : {-2, -1}) {
      const Dim& size = sizes[axis + 2];
      const auto real = [](const Dim& count) { return cast(Item(count).tensor(), DType::float32); };
      const Tensor scale =
          aligns_corners ? real(x.dim(axis) - 1) / real(max(size - 1, 1)) : real(x.dim(axis)) / real(size);
      const Tensor at = (arange(size, DType::float32) + (centres_pixels ? 0.5 : 0.0)) * scale;
      const auto sample = [&](const Tensor& positions) {
        return gather(x, clamp(cast(positions, DType::int64), 0, Item(x.dim(axis) - 1).tensor()), axis);
      };
      if (!is_linear) {
        x = sample(floor(aligns_corners ? at + 0.5 : at));
        continue;
      }
      const Tensor position = centres_pixels ? at - 0.5 : at;
      const Tensor below = floor(position);
      const Tensor share = cast(along_axis(position - below, x.shape().axis(axis), x.rank()), x.dtype());
      x = sample(below) * (1 - share) + sample(below + 1) * share;
    }
    return x;
  };
}

}  // namespace

Converters indexing_converters() {
  return {
      {"ConstantPadND", convert_pad_from_last},
      {"Gather", convert_gather},
      {"GatherD", [](Call& call) { return gather_elements(call[0], call[2], call.input(1).integer()); }},
      {"GatherNd", [](Call& call) { return gather_nd(call[0], call[1]); }},
      {"GatherV2", convert_gather},
      {"IndexSelect", [](Call& call) { return gather(call[0], call[2], call.input(1).integer()); }},
      {"MirrorPad", convert_pad},
      {"Narrow", convert_narrow},
      {"NarrowView", as_view(convert_narrow)},
      {"Pad", convert_pad},
      {"PadV3", convert_pad_from_last},
      {"ResizeBilinear", resize(true)},
      {"ResizeBilinearV2", resize(true)},
      {"ResizeNearestNeighbor", resize(false)},
      {"ResizeNearestNeighborV2", resize(false)},
      {"ReverseSequence", convert_reverse_sequence},
      {"ReverseV2", convert_reverse},
      {"Roll", convert_roll},
      {"SelectExtView",
       as_view([](Call& call) { return pick(call[0], call.input(1).integer(), call.input(2)); })},
      {"Slice", convert_slice},
      {"SliceExt", convert_slice_axis},
      {"SliceExtView", as_view(convert_slice_axis)},
      {"StridedSlice", convert_strided_slice},
      {"TensorScatterAdd", scatter(Scatter::add)},
      {"TensorScatterUpdate", scatter(Scatter::replace)},
  };
}

}  // namespace engine::detail::mindir
