// What Python itself does: tuples, functions, exceptions and arithmetic on numbers.
#include <algorithm>

#include "core/tensor_detail.hpp"
#include "engine/graph/control.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "io/mindspore/importer.hpp"
#include "ir/control_ops.hpp"

namespace engine::detail::mindir {
namespace {

using Binary = Tensor (*)(const Located<TensorLike>&, const TensorLike&);
using DimRule = std::optional<Item> (*)(const Dim&, const Dim&);

Item choose(Call& call, const Tensor& selector, const Items& options) {
  if (!selector.is_traced()) return options[chosen_block(selector.item<std::int64_t>(), options.size())];
  const Choice choice{selector, options};
  if (options[0].is<Closure>() || options[0].is<Choice>()) return choice;
  return call.importer().decide(choice, [](const Item& option) { return option; });
}

Item convert_switch(Call& call) {
  const Tensor condition = call[0];
  check_condition_type(condition.type());
  return choose(
      call, condition.is_traced() ? cast(condition, DType::boolean) : Tensor::scalar(condition.item<bool>()),
      {call.input(2), call.input(1)});
}

Item item_at(Call& call, const Item& sequence, const Item& index) {
  const Items& items = sequence.items();
  if (items.empty()) fail<IndexError>("an empty tuple is indexed");
  if (!index.tensor().is_traced()) return items[chosen_block(index.integer(), items.size())];
  if (items.size() > max_layers)
    fail("a tensor may index at most {} items, got {}", max_layers, items.size());
  if (!is_integer(index.tensor().dtype()))
    fail<TypeError>("an index must be an integer, got {}", index.tensor().type());
  const Tensor selector = cast(index.tensor(), DType::int32);
  check_index_type(selector.type());
  return choose(call, selector, items);
}

Item convert_get_item(Call& call) {
  return call.input(0).is<Tensor>() ? gather(call[0], call[1]) : item_at(call, call.input(0), call.input(1));
}

Item convert_length(Call& call) {
  return call.input(0).is<Tensor>() ? call[0].dim(0) : Dim(call.input(0).items().size());
}

/// Its length may depend on a size, so a vector stands for it.
Item convert_make_range(Call& call) {
  if (call.input(1).is<None>()) return arange(0, call.input(0).dim(), 1);
  return arange(call.input(0).dim(), call.input(1).dim(), call.integer(2, "step", 1));
}

Item convert_switch_layer(Call& call) { return item_at(call, call.input(1), call.input(0)); }
Item convert_make_tuple(Call& call) { return Tuple(call.inputs()); }

Item convert_set_item(Call& call) {
  Items items = call.input(0).items();
  items[chosen_block(call.input(1).integer(), items.size())] = call.input(2);
  return Tuple(items);
}

Item convert_sequence_add(Call& call) {
  Items items = call.input(0).items();
  const Item more = call.input(1);
  items.insert(items.end(), more.items().begin(), more.items().end());
  return Tuple(items);
}

Item convert_sequence_slice(Call& call) {
  const Item sequence = call.input(0);
  const RecorderScope eager(nullptr);
  const Tensor positions = slice(arange(sequence.items().size()), 0, call.input(1).integer(),
                                 call.input(2).integer(), call.input(3).integer());
  Items items;
  for (const std::int64_t position : positions.to_vector<std::int64_t>())
    items.push_back(sequence.items()[position]);
  return Tuple(items);
}

Item convert_load(Call& call) { return call.input(0).is<Tensor>() ? call[0] : call.input(0); }

Item convert_depend(Call& call) {
  const Items inputs = call.inputs();
  if (inputs.empty()) fail<FileError>("it has no input");
  return inputs[0];
}

/// A message keeps only its fixed words.
Item convert_joined_string(Call& call) {
  const Items parts = call.inputs();
  const auto words =
      std::ranges::find_if(parts, [](const Item& part) { return part.is<std::string_view>(); });
  return words != parts.end() ? *words : std::string_view();
}

Item convert_raise(Call& call) {
  std::string message = "the model raises";
  for (const Item& part : call.inputs()) {
    if (part.is<std::string_view>() && part.text() != "None") message.append(" ").append(part.text());
  }
  ensure(Tensor::scalar(false), message);
  return Never();
}

Item number_in(const Tensor& tensor) {
  if (tensor.is_traced()) return reshape(tensor, {});
  if (tensor.dtype() == DType::boolean) return tensor.item<bool>();
  return is_floating(tensor.dtype()) ? Item(tensor.item<double>()) : Item(Dim(tensor.item<std::int64_t>()));
}

/// Symbolically if `rule` can, at once on fixed numbers, and otherwise in each run.
Item compute(Binary function, DimRule rule, const Item& a, const Item& b) {
  if (rule != nullptr && a.is<Dim>() && b.is<Dim>()) {
    if (const std::optional<Item> known = rule(a.dim(), b.dim())) return *known;
  }
  const auto widened = [](const Item& item) {
    return item.is<double>() ? Tensor::scalar(item.real()) : item.tensor();
  };
  if (a.tensor().is_traced() || b.tensor().is_traced()) return function(a.tensor(), b.tensor());
  const RecorderScope eager(nullptr);
  return number_in(function(widened(a), widened(b)));
}

Converter scalar(Binary function, DimRule rule = nullptr) {
  return [=](Call& call) { return compute(function, rule, call.input(0), call.input(1)); };
}

using Known = std::optional<Item>;

Known product(const Dim& a, const Dim& b) { return a * b; }
Known is_equal(const Dim& a, const Dim& b) { return a == b || differ(a, b) ? Known(a == b) : Known(); }
Known is_less(const Dim& a, const Dim& b) {
  if ((b - a - 1).is_nonnegative()) return true;
  return (a - b).is_nonnegative() ? Known(false) : Known();
}

Item convert_sequence_equal(Call& call) {
  const Item a = call.input(0);
  const Item b = call.input(1);
  if (a.items().size() != b.items().size()) return false;
  Item all = true;
  for (std::size_t i = 0; i < a.items().size(); ++i)
    all = compute(logical_and, nullptr, all, compute(equal, is_equal, a.items()[i], b.items()[i]));
  return all;
}

Item convert_shape(Call& call) {
  if (!call[0].shape().has_rank()) unsupported("the shape of a tensor whose rank depends on data");
  return tuple_of(call[0].shape());
}

Item sizes_to_tensor(Call& call, const Shape& sizes, const Shape& shape, DType dtype) {
  Tensor tensor = cast(reshape(sizes_as_tensor(sizes), shape), dtype);
  if (dtype == DType::int32 || dtype == DType::int64) call.importer().remember(tensor, sizes);
  return tensor;
}

Item convert_scalar_to_tensor(Call& call) {
  const Item number = call.input(0);
  const DType dtype = call.option(1, "dtype", DType::float32).dtype();
  return number.is<Dim>() ? sizes_to_tensor(call, number.dims(), {}, dtype) : call.operand(0).as(dtype);
}

Item convert_sequence_to_tensor(Call& call) {
  const Item sequence = call.input(0);
  const Item dtype = call.option(1, "dtype");
  if (std::ranges::all_of(sequence.items(), [](const Item& item) { return item.is<Dim>(); }))
    return sizes_to_tensor(call, sequence.dims(), {-1}, dtype.is<None>() ? DType::int64 : dtype.dtype());
  const Tensor stacked = stack(call.tensors(0));
  return dtype.is<None>() ? stacked : cast(stacked, dtype.dtype());
}

Item convert_tensor_to_scalar(Call& call) {
  const Item known = call.option(0, "");
  return known.is<Tuple>() ? known.dim() : number_in(known.tensor());
}

Item convert_scalar_cast(Call& call) {
  Item number = call.input(0);
  const DType dtype = call.option(1, "dtype").dtype();
  if (number.is<Dim>() && is_integer(dtype)) return number;
  const Tensor tensor = number.tensor();
  return number_in(tensor.is_traced() ? cast(tensor, dtype) : cast_on_cpu(tensor, dtype));
}

}  // namespace

Converters python_converters() {
  const Converter same_sequence = [](Call& call) { return Tuple(call.input(0).items()); };
  const Converter tensor_to_sequence = [](Call& call) { return tuple_of(call.option(0, "").dims()); };
  const Converter tensor_shape = [](Call& call) {
    return sizes_to_tensor(call, call[0].shape(), {call[0].rank()}, DType::int64);
  };
  return {
      {"BoolNot", [](Call& call) { return compute(equal, nullptr, call.input(0), false); }},
      {"Depend", convert_depend},
      {"DynamicShape", tensor_shape},
      {"JoinedStr", convert_joined_string},
      {"ListGetItem", convert_get_item},
      {"ListToTensor", convert_sequence_to_tensor},
      {"ListToTuple", same_sequence},
      {"Load", convert_load},
      {"MakeList", convert_make_tuple},
      {"MakeTuple", convert_make_tuple},
      {"Partial", [](Call& call) { return with_arguments(call.input(0), call.inputs(1)); }},
      {"Rank", [](Call& call) { return Dim(call[0].rank()); }},
      {"RealMakeTuple", convert_make_tuple},
      {"RealTupleGetItem", convert_get_item},
      {"ScalarAdd", scalar(add, [](const Dim& a, const Dim& b) { return Known(a + b); })},
      {"ScalarBool", [](Call& call) { return compute(not_equal, nullptr, call.input(0), false); }},
      {"ScalarCast", convert_scalar_cast},
      {"ScalarDiv", scalar(div)},
      {"ScalarEq", scalar(equal, is_equal)},
      {"ScalarFloorDiv", scalar(engine::floor_div, [](const Dim& a, const Dim& b) { return Known(a / b); })},
      {"ScalarGe", scalar(greater_equal, [](const Dim& a, const Dim& b) { return is_less(b, a + 1); })},
      {"ScalarGt", scalar(greater, [](const Dim& a, const Dim& b) { return is_less(b, a); })},
      {"ScalarLe", scalar(less_equal, [](const Dim& a, const Dim& b) { return is_less(a, b + 1); })},
      {"ScalarLt", scalar(less, is_less)},
      {"ScalarMax", scalar(maximum, [](const Dim& a, const Dim& b) { return Known(max(a, b)); })},
      {"ScalarMin", scalar(minimum, [](const Dim& a, const Dim& b) { return Known(min(a, b)); })},
      {"ScalarMod", scalar(mod, [](const Dim& a, const Dim& b) { return Known(a - a / b * b); })},
      {"ScalarMul", scalar(mul, product)},
      {"ScalarPow", scalar(pow)},
      {"ScalarSub", scalar(sub, [](const Dim& a, const Dim& b) { return Known(a - b); })},
      {"ScalarToTensor", convert_scalar_to_tensor},
      {"ScalarUsub", [](Call& call) { return compute(mul, product, call.input(0), Dim(-1)); }},
      {"SequenceAdd", convert_sequence_add},
      {"SequenceSlice", convert_sequence_slice},
      {"Shape", convert_shape},
      {"Size", [](Call& call) { return call[0].shape().count(); }},
      {"Switch", convert_switch},
      {"SwitchLayer", convert_switch_layer},
      {"TensorShape", tensor_shape},
      {"TensorToList", tensor_to_sequence},
      {"TensorToScalar", convert_tensor_to_scalar},
      {"TensorToTuple", tensor_to_sequence},
      {"TupleGetItem", convert_get_item},
      {"TupleToList", same_sequence},
      {"TupleToTensor", convert_sequence_to_tensor},
      {"UpdateState", [](Call&) { return Token(); }},
      {"list_equal", convert_sequence_equal},
      {"list_getitem", convert_get_item},
      {"list_setitem", convert_set_item},
      {"make_list", convert_make_tuple},
      {"make_range", convert_make_range},
      {"make_tuple", convert_make_tuple},
      {"raise", convert_raise},
      {"sequence_len", convert_length},
      {"shape_mul", [](Call& call) { return call.input(0).dims().count(); }},
      {"switch_layer", convert_switch_layer},
      {"tuple_equal", convert_sequence_equal},
      {"tuple_getitem", convert_get_item},
      {"tuple_setitem", convert_set_item},
  };
}

}  // namespace engine::detail::mindir
