#include "io/mindspore/converter.hpp"

#include <algorithm>

#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "io/mindspore/importer.hpp"

namespace engine::detail::mindir {
namespace {

/// Notes by MindSpore's compiler, and hints on where and how to run a node.
bool is_bookkeeping(std::string_view attribute) {
  static const std::set<std::string_view> names{"IsFeatureMapInputList",
                                                "IsFeatureMapOutput",
                                                "cust_aicpu",
                                                "in_strategy",
                                                "input_names",
                                                "is_load",
                                                "keep_value_node_input",
                                                "op_adaptation_processed",
                                                "out_strategy",
                                                "output_names",
                                                "primitive_function",
                                                "primitive_target",
                                                "recompute",
                                                "variable_length_inputs"};
  return names.contains(attribute) || attribute.starts_with("side_effect_");
}

}  // namespace

Call::Call(Importer& importer, const Primitive& primitive, Items inputs)
    : importer_(importer),
      primitive_(primitive),
      inputs_(std::move(inputs)),
      consumed_inputs_(inputs_.size()) {}

Item Call::input(std::size_t i) {
  if (i >= inputs_.size() || inputs_[i].is<Token>()) return None();
  consumed_inputs_[i] = true;
  return inputs_[i];
}

Items Call::inputs(std::size_t first) {
  Items rest;
  for (std::size_t i = first; i < inputs_.size(); ++i) {
    consumed_inputs_[i] = true;
    rest.push_back(inputs_[i]);
  }
  return rest;
}

Tensor Call::operator[](std::size_t i) {
  const Tensor tensor = input(i).tensor();
  return tensor.is_traced() ? new_handle(tensor) : tensor;  // a weight is known by its handle
}

Tensor Call::optional_tensor(std::size_t i) { return input(i).is<None>() ? Tensor() : input(i).tensor(); }

Tensors Call::tensors(std::size_t i) {
  const Item tuple = input(i);
  Tensors all;
  for (const Item& item : tuple.items()) all.push_back(item.tensor());
  if (all.empty()) fail<FileError>("the tuple of tensors is empty");
  return all;
}

TensorLike Call::operand(std::size_t i) {
  const Item item = input(i);
  if (const auto* number = item.get_if<double>()) return *number;
  if (const auto* size = item.get_if<Dim>(); size != nullptr && size->is_static()) return size->value();
  return item.tensor();
}

Item Call::option(std::size_t i, std::string_view name, const Item& otherwise) {
  const Item fallback = attribute(name, otherwise);
  return input(i).is<None>() ? fallback : importer_.recall(input(i));
}

Item Call::attribute(std::string_view name, const Item& otherwise) {
  consumed_attributes_.insert(name);
  const auto found = primitive_.attributes.find(name);
  return found == primitive_.attributes.end() || found->second.is<None>() ? otherwise : found->second;
}

void Call::require_channels_first(std::size_t i) {
  constexpr std::int64_t nchw = 0;
  constexpr std::int64_t ncdhw = 14;
  const Item format = option(i, "format", attribute("data_format", Dim(nchw)));
  const bool is_known = format.is<Dim>() ? format.integer() == nchw || format.integer() == ncdhw
                                         : format.text() == "NCHW" || format.text() == "NCDHW";
  if (!is_known) unsupported("a data format other than NCHW and NCDHW");
}

void Call::freeze(std::size_t i) {
  const Tensor weight = input(i).tensor();
  Tracer& tracer = importer_.tracer();
  tracer.ir().values[tracer.id_of(weight)].is_frozen = !weight.is_traced();
}

void Call::require_all_consumed() const {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (!consumed_inputs_[i] && !inputs_[i].is<Token>() && !inputs_[i].is<None>())
      unsupported("its input {}", i);
  }
  for (const auto& [name, value] : primitive_.attributes) {
    if (!consumed_attributes_.contains(name) && !is_bookkeeping(name))
      unsupported("the attribute '{}'", name);
  }
}

Converter as_view(const Converter& converter) {
  return [converter](Call& call) {
    Item result = converter(call);
    InPlaceUpdates& updates = call.importer().updates();
    updates.protect(call.input(0).tensor());
    for (const Item& view : result.is<Tuple>() ? result.items() : Items{result})
      updates.protect(view.tensor());
    return result;
  };
}

Item with_arguments(const Item& callee, const Items& arguments) {
  if (!callee.is<Closure>() && !callee.is<Choice>())
    fail<FileError>("something that is not a function is called");
  Items parts = callee.parts()->items();
  if (const auto* choice = callee.get_if<Choice>()) {
    for (Item& option : parts) option = with_arguments(option, arguments);
    return Choice{choice->selector, parts};
  }
  parts.insert(parts.end(), arguments.begin(), arguments.end());
  return Closure{callee.get_if<Closure>()->function, parts};
}

Tensor along_axis(const Tensor& values, std::size_t axis, std::size_t rank) {
  if (axis >= rank) fail("expected a tensor with at least {} axes, got {}", axis + 1, rank);
  Shape shape(rank, 1);
  shape[axis] = values.shape().count();
  return reshape(values, shape);
}

}  // namespace engine::detail::mindir
