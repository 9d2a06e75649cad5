#include <cmath>

#include "engine/ops/activation.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/families.hpp"
#include "ops/scalar_math.hpp"

namespace engine {
namespace detail {
namespace {

DTypes attention_dtype(const OpCall& call) {
  const bool has_bool_mask = call.inputs.size() == 4 && call.dtype(3) == DType::boolean;
  return {common_dtype(has_bool_mask ? call.inputs.first(3) : call.inputs, Accepts::floats)};
}

const Dim& length_of(const Shape& shape) { return shape[shape.size() - 2]; }

Shapes attention_shape(const OpCall& call) {
  Shape shape;
  for (const TensorType& input : call.inputs.first(3)) {
    if (input.shape.size() < 2) fail("query, key and value must be [..., length, depth]");
    shape = broadcast_shapes(shape, {input.shape.begin(), input.shape.end() - 2});
  }
  if (differ(call.shape(0).back(), call.shape(1).back())) fail("query and key differ in depth");
  if (differ(length_of(call.shape(1)), length_of(call.shape(2)))) fail("key and value differ in length");
  shape.push_back(length_of(call.shape(0)));
  shape.push_back(length_of(call.shape(1)));
  if (call.inputs.size() == 4) require_broadcasts_to(call.shape(3), shape, "the mask");
  shape.back() = call.shape(2).back();
  return {shape};
}

Tensors attention_by_parts(const Tensors& inputs, const Attributes& attributes) {
  constexpr double excluded = lowest_value<double>;
  const Tensor query = widened(inputs[0]);
  const double given_scale = attributes.get<double>("scale");
  const double scale =
      given_scale != 0 ? given_scale : 1 / std::sqrt(std::max<double>(query.dim(-1).value(), 1));

  Tensor scores = matmul(query, inputs[1], {.transpose_b = true}) * scale;
  if (inputs.size() == 4) {
    scores = inputs[3].dtype() == DType::boolean ? where(inputs[3], scores, excluded) : scores + inputs[3];
  }
  if (attributes.get<bool>("causal")) {
    const Tensor query_position = unsqueeze(arange(scores.dim(-2)), {1});
    scores = where(arange(scores.dim(-1)) <= query_position, scores, excluded);
  }
  const Tensor sees_nothing = amax(scores, {-1}, true) == excluded;
  return {cast(matmul(where(sees_nothing, 0, softmax(scores)), inputs[2]), inputs[0].dtype())};
}

}  // namespace

Ops attention_ops() {
  return {{.name = "attention",
           .summary = "scaled dot-product attention of query, key, value and an optional mask",
           .inputs = {3, 4},
           .attributes = {{"scale", 0.0}, {"causal", false}},
           .dtypes = attention_dtype,
           .shapes = attention_shape,
           .decompose = attention_by_parts,
           .flops_per_element = [](const OpCall& call) {
             const Dim& value_depth = call.shape(2).back();
             return 2 * length_of(call.shape(1)) * (call.shape(1).back() + value_depth) / max(value_depth, 1);
           }}};
}

}  // namespace detail

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  Tensors inputs{query, key, value};
  if (options.mask.defined()) inputs.push_back(options.mask);
  return engine::apply(detail::builtin<"attention">(), inputs,
                       {{"scale", options.scale}, {"causal", options.causal}})[0];
}

}  // namespace engine
