#include "engine/ops/debug.hpp"
#include "io/onnx/converter.hpp"
#include "ops/gradients.hpp"

namespace engine::detail::onnx {
namespace {

constexpr std::int64_t max_listed = 1024;

/// Pieces of these lengths, however many a run has.
Sequence split_into_packed(const Tensor& x, std::int64_t axis, const Tensor& lengths) {
  const Tensor ends = cumsum(lengths);
  ensure(sum(lengths) == as_scalar(x.dim(axis)), "the pieces do not add up to the axis");
  const Tensor is_cut = arange(x.rank()) == x.shape().axis(axis);
  const Tensor sizes = where(is_cut, unsqueeze(lengths, {1}), sizes_as_tensor(x.shape()));
  // A stable sort by piece puts each one's elements together, in their order.
  const Tensor endings = scatter_elements(zeros({x.dim(axis) + 1}, DType::int64), ends,
                                          ones(ends.shape(), DType::int64), 0, Scatter::add);
  const Tensor piece = broadcast_to(aligned_at(slice(cumsum(endings), 0, 0, -1), x, axis), x.shape());
  return Sequence::Packed{gather(flatten(x), argsort(flatten(piece))), prod(sizes, {1}), flatten(sizes),
                          x.rank()};
}

Sequence convert_split_to_sequence(Call& call) {
  const Tensor& x = call[0];
  const std::int64_t axis = call.integer("axis", 0);
  const bool keeps_axis = call.flag("keepdims", true);
  const auto position = static_cast<std::int64_t>(x.shape().axis(axis));
  if (!call.has_input(1))
    return Sequence::Stacked{move_axis(keeps_axis ? unsqueeze(x, {position + 1}) : x, position, 0)};
  if (call[1].rank() > 0) {
    if (!call[1].shape().is_static()) return split_into_packed(x, axis, cast(call[1], DType::int64));
    return Sequence::Listed{x.dtype(), split(x, axis, call.sizes(1))};
  }
  const Dim piece = call.size(1);
  const Dim count = (x.dim(axis) + piece - 1) / piece;
  if (!count.is_static() || count.value() > max_listed)
    return split_into_packed(
        x, axis, minimum(as_scalar(x.dim(axis)) - arange(count) * as_scalar(piece), as_scalar(piece)));
  Tensors pieces;
  for (std::int64_t i = 0; i < count.value(); ++i)
    pieces.push_back(slice(x, axis, i * piece, (i + 1) * piece));
  return Sequence::Listed{x.dtype(), pieces};
}

Tensor convert_concat_from_sequence(Call& call) {
  const std::int64_t axis = call.required("axis").integer;
  return call.flag("new_axis") ? call.sequence(0).stacked(axis) : call.sequence(0).concatenated(axis);
}

Item convert_optional(Call& call) {
  call.ignore({"type"});
  Item optional;
  if (call.has_input(0)) {
    optional = call.item(0);
  } else {
    const TypeProto& type = call.required("type").type;
    const DType dtype = dtype_from_code(type.element_type.value_or(0));
    Shape shape;
    for (const DimensionProto& dimension : type.shape.value_or(std::vector<DimensionProto>(1)))
      shape.push_back(std::max<std::int64_t>(dimension.size, 0));
    optional = type.is_sequence ? Item(Sequence::Listed{dtype, {}}) : Item(broadcast_zeros({dtype, shape}));
  }
  optional.is_present = Tensor::scalar(call.has_input(0));
  return optional;
}

Item convert_get_element(Call& call) {
  Item element = call.item(0);
  const Tensor is_present = std::exchange(element.is_present, {});
  if (is_present.defined() && (is_present.is_traced() || !is_present.item<bool>()))
    ensure(is_present, "the optional is empty");
  return element;
}

Tensor convert_has_element(Call& call) {
  return call.has_input(0) && call.item(0).is_present.defined() ? call.item(0).is_present
                                                                : Tensor::scalar(call.has_input(0));
}

}  // namespace

Converters sequence_converters() {
  return {
      {"ConcatFromSequence", convert_concat_from_sequence},
      {"Optional", convert_optional},
      {"OptionalGetElement", convert_get_element},
      {"OptionalHasElement", convert_has_element},
      {"SequenceAt", [](Call& call) { return call.sequence(0).at(call[1]); }},
      {"SequenceConstruct",
       [](Call& call) {
         return Sequence(Sequence::Listed{call[0].dtype(), call.inputs()});
       }},
      {"SequenceEmpty",
       [](Call& call) {
         return Sequence(Sequence::Listed{call.dtype("dtype", DType::float32), {}});
       }},
      {"SequenceErase", [](Call& call) { return call.sequence(0).erased(call.optional_input(1)); }},
      {"SequenceInsert",
       [](Call& call) { return call.sequence(0).inserted(call[1], call.optional_input(2)); }},
      {"SequenceLength", [](Call& call) { return as_scalar(call.sequence(0).length()); }},
      {"SplitToSequence", convert_split_to_sequence},
  };
}

}  // namespace engine::detail::onnx
