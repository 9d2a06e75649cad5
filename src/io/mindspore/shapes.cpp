// Operators that make a tensor, or arrange its elements anew.
#include <cmath>

#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "io/mindspore/converter.hpp"

namespace engine::detail::mindir {
namespace {

constexpr std::int64_t max_pieces = 100'000;

Item convert_reshape(Call& call) { return reshape(call[0], call.option(1, "shape").dims()); }
Item convert_expand_dims(Call& call) { return unsqueeze(call[0], {call.option(1, "axis").integer()}); }
Item convert_transpose(Call& call) { return transpose(call[0], call.option(1, "perm").integers()); }

Item convert_flatten_axes(Call& call) {
  const Tensor x = call[0].rank() == 0 ? unsqueeze(call[0], {0}) : call[0];
  const std::size_t first = x.shape().axis(call.integer(1, "start_dim", 0));
  const std::size_t last = x.shape().axis(call.integer(2, "end_dim", -1));
  Shape shape;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    if (axis <= first || axis > last) shape.push_back(1);
    shape.back() = shape.back() * x.shape()[axis];
  }
  return reshape(x, shape);
}

Item convert_broadcast_to(Call& call) {
  Shape shape = call.option(1, "shape").dims();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == -1) shape[axis] = call[0].dim(static_cast<std::int64_t>(axis - shape.size()));
  }
  return broadcast_to(call[0], shape);
}

Converter joining(Tensor (*join)(const Tensors&, std::int64_t, const CallSite&)) {
  return [join](Call& call) {
    call.ignore({"N", "T", "inputNums", "num"});  // they describe the inputs
    return join(call.tensors(0), call.integer(1, "axis", 0), {});
  };
}

std::size_t checked_piece_count(const Dim& count) {
  const std::int64_t number = Item(count).integer();
  if (number < 1 || number > max_pieces)
    fail("a tensor may be cut into 1 to {} pieces, got {}", max_pieces, number);
  return number;
}

Item convert_split(Call& call) {
  call.ignore({"num_split", "size_splits"});  // they follow from output_num
  const std::int64_t axis = call.integer(1, "axis", 0);
  const std::size_t count = checked_piece_count(call.integer(2, "output_num", 1));
  return tuple_of(split(call[0], axis, Shape(count, call[0].dim(axis) / count)));
}

/// The last piece may be shorter.
Item split_by_length(const Tensor& x, std::int64_t axis, const Dim& length) {
  const std::size_t count = checked_piece_count(max((x.dim(axis) + length - 1) / length, 1));
  Shape lengths(count, length);
  lengths.back() = x.dim(axis) - length * (count - 1);
  return tuple_of(split(x, axis, lengths));
}

Item convert_split_tensor(Call& call) {
  return split_by_length(call[0], call.integer(2, "dim", 0), call.input(1).dim());
}

Item convert_chunk(Call& call) {
  const std::int64_t axis = call.integer(2, "dim", 0);
  const Dim chunks = call.input(1).dim();
  return split_by_length(call[0], axis, (call[0].dim(axis) + chunks - 1) / chunks);
}

Item convert_split_with_size(Call& call) {
  return tuple_of(split(call[0], call.integer(2, "dim", 0), call.input(1).dims()));
}

Item convert_unstack(Call& call) {
  call.ignore({"num"});
  const std::int64_t axis = call.integer(1, "axis", 0);
  checked_piece_count(call[0].dim(axis));
  return tuple_of(unstack(call[0], axis));
}

/// Moves square blocks of positions into the channels, or back.
Converter block_shuffle(bool to_depth) {
  return [to_depth](Call& call) {
    call.require_channels_first();
    const Tensor x = call[0];
    const Dim side = call.attribute("block_size").dim();
    const Dim& batch = x.dim(0);
    if (to_depth) {
      const Tensor blocks = reshape(x, {batch, x.dim(1), x.dim(2) / side, side, x.dim(3) / side, side});
      return reshape(transpose(blocks, {0, 3, 5, 1, 2, 4}), {batch, -1, blocks.dim(2), blocks.dim(4)});
    }
    const Tensor blocks = reshape(x, {batch, side, side, -1, x.dim(2), x.dim(3)});
    return reshape(transpose(blocks, {0, 3, 4, 1, 5, 2}), {batch, -1, x.dim(2) * side, x.dim(3) * side});
  };
}

Converter filled(int value) {
  return [value](Call& call) {
    return full(call.option(0, "shape").dims(), value, call.option(1, "dtype", DType::float32).dtype());
  };
}

Converter filled_like(int value) {
  return [value](Call& call) {
    return full(call[0].shape(), value, call.option(1, "dtype", call[0].dtype()).dtype());
  };
}

Item convert_fill(Call& call) {
  return full(call.option(0, "shape").dims(), call.operand(1),
              call.option(2, "dtype", call[1].dtype()).dtype());
}

Item convert_range(Call& call) {
  call.option(3, "maxlen");  // it only sizes MindSpore's buffer
  if (is_floating(call[0].dtype()) || is_floating(call[1].dtype()) || is_floating(call[2].dtype())) {
    const double count = std::ceil((call.input(1).real() - call.input(0).real()) / call.input(2).real());
    return call.operand(0) +
           arange(std::max<std::int64_t>(convert<std::int64_t>(count), 0), DType::float32) * call.operand(2);
  }
  return arange(call.option(0, "start").dim(), call.option(1, "limit").dim(),
                call.option(2, "delta").integer());
}

Converter triangle(decltype(&tril) keep) {
  return [keep](Call& call) { return keep(call[0], call.integer(1, "diagonal", 0)); };
}

Item convert_eye(Call& call) { return eye(call.input(0).dim(), call.input(1).dim(), call.input(2).dtype()); }

Item convert_one_hot(Call& call) {
  const Tensor indices = unsqueeze(call[0], {call.integer(4, "axis", -1)});
  const Tensor classes = arange(call.option(1, "depth").dim());
  const std::size_t axis = indices.shape().axis(call.integer(4, "axis", -1));
  return where(indices == along_axis(classes, axis, indices.rank()), call[2], call[3]);
}

}  // namespace

Converters shape_converters() {
  const Converter swap = [](Call& call) {
    return swap_axes(call[0], call.input(1).integer(), call.input(2).integer());
  };
  return {
      {"BroadcastTo", convert_broadcast_to},
      {"BroadcastToView", as_view(convert_broadcast_to)},
      {"Chunk", convert_chunk},
      {"ChunkView", as_view(convert_chunk)},
      {"Concat", joining(concat)},
      {"DepthToSpace", block_shuffle(false)},
      {"DynamicBroadcastTo", convert_broadcast_to},
      {"ExpandDims", convert_expand_dims},
      {"ExpandDimsView", as_view(convert_expand_dims)},
      {"Eye", convert_eye},
      {"FillScalar", convert_fill},
      {"FillV2", convert_fill},
      {"Flatten",
       [](Call& call) {
         return flatten(call[0].rank() > 1 ? call[0] : reshape(call[0], {-1, 1}), 1);
       }},
      {"FlattenExt", convert_flatten_axes},
      {"OneHot", convert_one_hot},
      {"OneHotExt", convert_one_hot},
      {"Ones", filled(1)},
      {"OnesLike", filled_like(1)},
      {"OnesLikeExt", filled_like(1)},
      {"Pack", joining(stack)},
      {"Range", convert_range},
      {"Reshape", convert_reshape},
      {"SpaceToDepth", block_shuffle(true)},
      {"Split", convert_split},
      {"SplitTensor", convert_split_tensor},
      {"SplitTensorView", as_view(convert_split_tensor)},
      {"SplitWithSize", convert_split_with_size},
      {"SplitWithSizeView", as_view(convert_split_with_size)},
      {"Squeeze", [](Call& call) { return squeeze(call[0], call.option(1, "axis").integers()); }},
      {"Stack", joining(stack)},
      {"StackExt", joining(stack)},
      {"Tile", [](Call& call) { return tile(call[0], call.option(1, "multiples").dims()); }},
      {"Transpose", convert_transpose},
      {"TransposeExtView", as_view(swap)},
      {"TransposeView", as_view(convert_transpose)},
      {"Tril", triangle(tril)},
      {"TrilExt", triangle(tril)},
      {"Triu", triangle(triu)},
      {"Unstack", convert_unstack},
      {"UnstackExtView", as_view(convert_unstack)},
      {"View", as_view(convert_reshape)},
      {"Zeros", filled(0)},
      {"ZerosLike", filled_like(0)},
      {"ZerosLikeExt", filled_like(0)},
  };
}

}  // namespace engine::detail::mindir
