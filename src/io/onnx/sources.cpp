// Operators whose results come from attributes, sizes, chance or subgraphs.
#include <cmath>

#include "engine/graph/control.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {
namespace {

Tensor convert_constant(Call& call) {
  if (const AttributeProto* value = call.attribute("value_float")) return Tensor::scalar(value->real);
  if (const AttributeProto* value = call.attribute("value_int")) return Tensor::scalar(value->integer);
  if (const AttributeProto* value = call.attribute("value_floats"))
    return Tensor::from(value->reals, {value->reals.size()});
  if (const AttributeProto* value = call.attribute("value_ints"))
    return Tensor::from(value->integers, {value->integers.size()});
  if (call.attribute("value") == nullptr) unsupported("a string or sparse constant");
  return call.tensor("value");
}

Tensor convert_constant_of_shape(Call& call) {
  const Tensor value = call.attribute("value") ? call.tensor("value") : Tensor::scalar(0.0F);
  return broadcast_to(reshape(value, {}), call.dims(0));
}

Dim range_length(const Call& call) {
  if (is_floating(call[0].dtype())) {
    const auto number = [&](std::size_t input) { return call.constant(input).item<double>(); };
    return std::max<std::int64_t>(convert<std::int64_t>(std::ceil((number(1) - number(0)) / number(2))), 0);
  }
  const auto only = [&](std::size_t input) {
    const Shape elements = call.dims(input);
    if (elements.size() != 1) fail("start, limit and delta must be scalars");
    return elements[0];
  };
  return max(-((only(0) - only(1)) / only(2)), 0);
}

/// ONNX does not say which numbers a seed gives, so a seeded node is left unsupported.
Tensor convert_random(Call& call, bool is_uniform) {
  const Shape shape = call.has_input(0) ? call[0].shape() : Shape(Ints(call.required("shape").integers));
  const DType dtype = call.attribute("dtype") ? dtype_from_code(call.integer("dtype", 1))
                      : call.has_input(0)     ? call[0].dtype()
                                              : DType::float32;
  if (!is_uniform) return random_normal(shape, dtype) * call.real("scale", 1) + call.real("mean", 0);
  return random_uniform(shape, dtype) * (call.real("high", 1) - call.real("low", 0)) + call.real("low", 0);
}

Tensors convert_if(Call& node) {
  node.ignore({"then_branch", "else_branch"});
  // A condition on fixed sizes often guards an arm that would not fit them.
  if (!node[0].is_traced()) return node.subgraph(node[0].item<bool>() ? "then_branch" : "else_branch");
  const auto arm = [&](const char* name) {
    return Function([&node, name] { return node.subgraph(name); }, name);
  };
  return call(switch_(node[0], arm("then_branch"), arm("else_branch"))).as<Tensors>();
}

}  // namespace

Converters source_converters() {
  const auto uniform = [](Call& call) { return convert_random(call, true); };
  const auto normal = [](Call& call) { return convert_random(call, false); };
  return {
      {"Constant", convert_constant},
      {"ConstantOfShape", convert_constant_of_shape},
      {"If", convert_if},
      {"RandomNormal", normal},
      {"RandomNormalLike", normal},
      {"RandomUniform", uniform},
      {"RandomUniformLike", uniform},
      {"Range", [](Call& call) { return arange(range_length(call), call[0].dtype()) * call[2] + call[0]; }},
  };
}

}  // namespace engine::detail::onnx
