#include "io/onnx/shape_folder.hpp"

#include <numeric>

#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "engine/core/error.hpp"
#include "io/onnx/converter.hpp"
#include "trace/eager.hpp"

namespace engine::detail::onnx {
namespace {

bool is_small(const TensorType& type) {
  return type.shape.is_static() && type.shape.count().value() <= ShapeFolder::max_elements;
}

bool is_small_integer(const TensorType& type) {
  return !is_floating(type.dtype) && type.dtype != DType::uint64 && is_small(type);
}

Tensor to_tensor(const Ints& values, const TensorType& type) {
  return cast_on_cpu(Tensor::from(std::span<const std::int64_t>(values), type.shape), type.dtype);
}

Shape to_elements(const Tensor& tensor) { return Ints(tensor.to_vector<std::int64_t>()); }

/// 1 or 0 if that holds whatever the symbols are.
std::optional<Dim> is_less(const Dim& a, const Dim& b) {
  if ((b - a - 1).is_nonnegative()) return 1;
  return (a - b).is_nonnegative() ? std::optional<Dim>(0) : std::nullopt;
}

/// A comparison that the symbols decide, as a size that is 0 or 1. Equal conditions are then spelled alike.
std::optional<Dim> compare(const Node& node, const Shape& x) {
  if (std::ranges::count(x, unknown_element()) > 0) return std::nullopt;
  const auto exceeds = [](const Dim& a, const Dim& b) { return min(max(a - b, 0), 1); };
  if (node.is(op::equal)) return is_equal(x[0], x[1]);
  if (node.is(op::greater)) return exceeds(x[0], x[1]);
  if (node.is(op::less)) return exceeds(x[1], x[0]);
  if (node.is(op::greater_equal)) return 1 - exceeds(x[1], x[0]);
  if (node.is(op::less_equal)) return 1 - exceeds(x[0], x[1]);
  return std::nullopt;
}

std::optional<Dim> combine(const Node& node, DType result, const Shape& x) {
  if (node.is(op::where) && x[0].is_static()) return x[x[0] == 0 ? 2 : 1];
  if (std::ranges::count(x, unknown_element()) > 0) return std::nullopt;
  if (node.is(op::add)) return x[0] + x[1];
  if (node.is(op::sub)) return x[0] - x[1];
  if (node.is(op::mul)) return x[0] * x[1];
  if (node.is(op::neg)) return -x[0];
  if (node.is(op::logical_not)) return 1 - x[0];
  if (node.is(op::maximum)) return max(x[0], x[1]);
  if (node.is(op::minimum)) return min(x[0], x[1]);
  if (node.is(op::abs)) return max(x[0], -x[0]);
  if (node.is(op::mod)) return x[0] - x[0] / x[1] * x[1];
  if (node.is(op::trunc_div) && x[1].is_nonnegative()) return max(x[0], 0) / x[1] - max(-x[0], 0) / x[1];
  if (node.is(op::cast) && size_of(result) >= 4 && !is_unsigned(result)) return x[0];
  if (node.is(op::equal) && (x[0] == x[1] || differ(x[0], x[1]))) return x[0] == x[1];
  if (node.is(op::less_equal)) return is_less(x[0], x[1] + 1);
  if (node.is(op::greater_equal)) return is_less(x[1], x[0] + 1);
  if (node.is(op::less)) return is_less(x[0], x[1]);
  if (node.is(op::greater)) return is_less(x[1], x[0]);
  return std::nullopt;
}

}  // namespace

bool ShapeFolder::evaluate_constants(const Node& node) {
  Tensors inputs;
  for (const ValueId input : node.inputs) {
    if (!is_small(tracer_.ir().type(input)) || !inputs.emplace_back(value(input)).defined()) return false;
  }
  std::set<std::string> symbols;
  node.attributes.collect_symbols(symbols);
  if (!symbols.empty()) return false;
  values_[node.outputs[0]] = evaluate(*node.op, inputs, node.attributes)[0];
  sources_[node.outputs[0]] = node.inputs;
  if (std::ranges::any_of(node.inputs, [this](ValueId input) { return follows_floating_weight(input); }))
    from_floating_weights_.insert(node.outputs[0]);
  return true;
}

void ShapeFolder::observe(const Node& node) {
  if (node.outputs.size() != 1 || !node.op->dtypes || node.op->has_effect || node.op->is_pinned ||
      !is_small(tracer_.ir().type(node.outputs[0])))
    return;
  try {
    if (evaluate_constants(node) || !is_small_integer(tracer_.ir().type(node.outputs[0]))) return;
    std::vector<Shape> inputs;
    for (const ValueId input : node.inputs) {
      std::optional<Shape> known = elements(input);
      if (!known) return;
      inputs.push_back(std::move(*known));
    }
    std::optional<Shape> result = evaluate_node(node, inputs);
    if (!result) return;
    if (std::ranges::count(*result, unknown_element()) < std::ssize(*result))
      sources_[node.outputs[0]] = node.inputs;
    known_[node.outputs[0]] = std::move(*result);
  } catch (const Error&) {
    // The node stays, and reports the failure if it ever runs.
  }
}

std::optional<Shape> ShapeFolder::evaluate_node(const Node& node, const std::vector<Shape>& inputs) const {
  if (node.is(op::sizes_as_tensor)) return node.attributes.get(attr::sizes);
  const TensorTypes types = tracer_.ir().types(node.inputs);
  const TensorType& result_type = tracer_.ir().type(node.outputs[0]);
  Tensors tensors;
  Shape result;
  if (node.op->kind == OpKind::elementwise) {
    const Ints sizes = result_type.shape.sizes();
    for (std::int64_t at = 0; at < product(sizes); ++at) {
      Shape operands;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const Ints own = types[i].shape.sizes();
        operands.push_back(inputs[i][offset_at(
            at, sizes, broadcast_strides(own, contiguous_strides(own), sizes.size()), sizes.size())]);
      }
      std::optional<Dim> element = combine(node, result_type.dtype, operands);
      if (!element && product(sizes) == 1) element = compare(node, operands);
      result.push_back(element.value_or(unknown_element()));
    }
    return result;
  }
  if (node.is(op::prod) && result_type.shape.count() == 1 &&
      std::ranges::count(inputs[0], unknown_element()) == 0)
    return Shape{inputs[0].count()};
  if (!node.op->view && !node.is(op::concat) && !node.is(op::gather)) return std::nullopt;

  // An operator that only moves elements is run on their positions.
  Shape pool;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Ints values(inputs[i].size());
    std::iota(values.begin(), values.end(), std::ssize(pool));
    tensors.push_back(to_tensor(node.is(op::gather) && i == 1 ? inputs[i].sizes() : values,
                                {DType::int64, types[i].shape}));
    for (const Dim& element : inputs[i]) pool.push_back(element);
  }
  for (const std::int64_t position :
       evaluate(*node.op, tensors, node.attributes)[0].to_vector<std::int64_t>())
    result.push_back(pool[position]);
  return result;
}

Tensor ShapeFolder::value(ValueId id) const {
  const ValueInfo& info = tracer_.ir().values[id];
  if (info.constant.defined()) return info.constant;
  if (const auto found = values_.find(id); found != values_.end()) return found->second;
  const auto known = known_.find(id);
  return known != known_.end() && known->second.is_static()
             ? to_tensor(known->second.sizes(), info.type.tensor)
             : Tensor();
}

std::optional<Shape> ShapeFolder::elements(ValueId id) const {
  const TensorType& type = tracer_.ir().type(id);
  if (!is_small_integer(type)) return std::nullopt;
  if (const auto known = known_.find(id); known != known_.end()) return known->second;
  const Tensor found = value(id);
  return found.defined() ? to_elements(found) : Shape(type.shape.count().value(), unknown_element());
}

Tensor ShapeFolder::value(const Tensor& tensor) {
  Tensor found = value(tracer_.value_of(tensor));
  if (found.defined()) build_in(tracer_.value_of(tensor));
  return found;
}

std::optional<Shape> ShapeFolder::elements(const Tensor& tensor) {
  std::optional<Shape> found = elements(tracer_.value_of(tensor));
  if (found) build_in(tracer_.value_of(tensor));
  return found;
}

Tensor ShapeFolder::folded(const Tensor& tensor) {
  if (!tensor.is_traced() || is_floating(tensor.dtype()) || follows_floating_weight(tracer_.id_of(tensor)))
    return tensor;
  const Tensor found = value(tensor);
  return found.defined() ? found : tensor;
}

void ShapeFolder::build_in(ValueId id) {
  for (ValueIds open{id}; !open.empty();) {
    const ValueInfo& info = tracer_.ir().values[open.back()];
    if (info.constant.defined() && !info.name.empty()) built_in_.insert(info.name);
    const auto sources = sources_.extract(open.back());
    open.pop_back();
    if (!sources.empty()) std::ranges::copy(sources.mapped(), std::back_inserter(open));
  }
}

bool ShapeFolder::follows_floating_weight(ValueId id) const {
  const ValueInfo& info = tracer_.ir().values[id];
  return (info.constant.defined() && !info.name.empty() && is_floating(info.constant.dtype())) ||
         from_floating_weights_.contains(id);
}

}  // namespace engine::detail::onnx
