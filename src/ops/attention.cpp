#include <cmath>

#include "core/tensor_detail.hpp"
#include "engine/ops/activation.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/reduction.hpp"
#include "ops/attention.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/gradients.hpp"
#include "ops/scalar_math.hpp"
#include "ops/shaping.hpp"
#include "ops/splitting.hpp"

namespace engine {
namespace detail {
namespace {

DTypes attention_dtype(const OpCall& call) {
  std::vector<TensorType> types(call.inputs.begin(), call.inputs.end());
  if (types.size() == 4 && call.dtype(3) == DType::boolean) types.pop_back();
  if (call.dtype() == DType::float32 && is_half(call.dtype(1)) && call.dtype(2) == call.dtype(1))
    types[1].dtype = types[2].dtype = DType::float32;
  return {common_dtype(types, Accepts::floats)};
}

const Dim& length_of(const Shape& shape) { return shape[shape.size() - 2]; }

Shapes attention_shape(const OpCall& call) {
  const auto& zeros_for = call.attribute(attr::zeros_for);
  if (zeros_for != "masked" && zeros_for != "nan" && zeros_for != "none")
    fail("zeros_for must be masked, nan or none, got '{}'", zeros_for);
  const std::int64_t window = call.attribute(attr::window);
  if (window < 0 || window > INT32_MAX) fail("the window must be from 0 to 2^31 - 1, got {}", window);
  if ((window > 0 || call.attribute(attr::cached)) && !call.attribute(attr::causal))
    fail("`cached` and `window` need `causal`");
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

AttentionOptions options_of(std::span<const Tensor> inputs, const Attributes& attributes) {
  return {inputs.size() == 4 ? inputs[3] : Tensor(), attributes.get(attr::scale),
          attributes.get(attr::causal), attributes.get(attr::cached), attributes.get(attr::window)};
}

Tensors operands_of(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  return mask.defined() ? Tensors{query, key, value, mask} : Tensors{query, key, value};
}

Attributes attributes_of(const AttentionOptions& options) {
  return {attr::scale(options.scale), attr::causal(options.causal), attr::cached(options.cached),
          attr::window(options.window)};
}

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options) {
  return engine::apply(builtin(op::attention), operands_of(query, key, value, options.mask),
                       attributes_of(options))[0];
}

Tensor score_scale(const Tensor& query, double given) {
  const Dim& depth = query.dim(-1);
  if (given == 0 && !depth.is_static()) return 1 / sqrt(maximum(count_along(query, {-1}), 1));
  return TensorLike(given != 0 ? given : 1 / std::sqrt(std::max<double>(depth.value(), 1)))
      .as(promote(query.dtype(), DType::float32));
}

/// "zeros_for" names the queries that get zeros: those that see no key, those whose softmax is NaN for any
/// reason, or none. Exporters write the last two.
Tensor weights_of(std::span<const Tensor> inputs, const Attributes& attributes) {
  const AttentionOptions options = options_of(inputs, attributes);
  const Tensor scores = masked_scores(attention_scores(inputs[0], inputs[1], options.scale), options);
  const auto& zeros_for = attributes.get(attr::zeros_for);
  if (zeros_for == "masked") return softmax_or_zeros(scores);
  const Tensor weights = softmax(scores);
  return zeros_for == "nan" ? where(is_nan(weights), 0, weights) : weights;
}

Tensors attention_by_parts(const Tensors& inputs, const Attributes& attributes) {
  return {cast(matmul(weights_of(inputs, attributes), inputs[2]), inputs[0].dtype())};
}

// The gradient computes the weights again, since keeping them takes memory that grows with the length
// squared.

/// Those of the query, the key, the value and the scores.
Tensors gradients_by_parts(std::span<const Tensor> inputs, const Tensor& dy, const Attributes& attributes) {
  const Tensor weights = weights_of(inputs, attributes);
  const Tensor d_weights = matmul(widened(dy), inputs[2], {.transpose_b = true});
  const Tensor d_scores = weights * (d_weights - sum(weights * d_weights, {-1}, true));
  const Tensor scale = score_scale(inputs[0], attributes.get(attr::scale));
  return {matmul(d_scores, inputs[1]) * scale, matmul(d_scores, inputs[0], {.transpose_a = true}) * scale,
          matmul(weights, widened(dy), {.transpose_a = true}), d_scores};
}

template <class List>
List without_dy(std::span<const typename List::value_type> inputs) {
  List rest(inputs.begin(), inputs.begin() + 3);
  if (inputs.size() > 4) rest.push_back(inputs[4]);
  return rest;
}

DTypes attention_gradient_dtypes(const OpCall& call) {
  const DType dtype = attention_dtype({without_dy<std::vector<TensorType>>(call.inputs), call.attributes})[0];
  return DTypes(
      3, promote(promote(dtype, common_dtype(call.inputs.subspan(3, 1), Accepts::floats)), DType::float32));
}

/// Each has an entry for every head, also where heads share an input.
Shapes attention_gradient_shapes(const OpCall& call) {
  const Shape y = attention_shape({without_dy<std::vector<TensorType>>(call.inputs), call.attributes})[0];
  if (!std::ranges::equal(y, call.shape(3), std::not_fn(differ))) fail("dy must have the shape {}", y);
  Shapes shapes(3, y);
  for (std::size_t i = 0; i < 3; ++i) std::copy_n(call.shape(i).end() - 2, 2, shapes[i].end() - 2);
  return shapes;
}

Tensors attention_gradient_by_parts(const Tensors& inputs, const Attributes& attributes) {
  Tensors gradients = gradients_by_parts(without_dy<Tensors>(inputs), inputs[3], attributes);
  gradients.pop_back();
  return gradients;
}

Splitting split_heads(const SplitCall& call) { return split_broadcasting(call, 2); }

Tensors attention_gradient(G g) {
  if (g.inputs.size() > 3 && g.wanted[3]) return gradients_by_parts(g.inputs, g.dy(), g.attributes);
  Tensors inputs(g.inputs.begin(), g.inputs.end());
  inputs.insert(inputs.begin() + 3, g.dy());
  return engine::apply(builtin(op::attention_gradient), inputs, g.attributes);
}

}  // namespace

Tensor attention_scores(const Tensor& query, const Tensor& key, double scale) {
  return matmul(widened(query), key, {.transpose_b = true}) * score_scale(query, scale);
}

Tensor masked_scores(Tensor scores, const AttentionOptions& options) {
  const Tensor& mask = options.mask;
  if (mask.defined())
    scores = mask.dtype() == DType::boolean ? where(mask, scores, lowest_value<double>) : scores + mask;
  if (!options.causal) return scores;
  const Tensor keys = arange(scores.dim(-1));
  Tensor own = unsqueeze(arange(scores.dim(-2)), {1});
  if (options.cached) own = own + as_scalar(scores.dim(-1)) - as_scalar(scores.dim(-2));
  return where(options.window > 0 ? logical_and(keys <= own, keys > own - options.window) : keys <= own,
               scores, lowest_value<double>);
}

Tensor attend_in_groups(Tensors inputs, const Attributes& attributes) {
  const Dim heads = inputs[0].dim(-3);
  const Dim groups = inputs[1].dim(-4);
  const auto grouped = [&](const Tensor& x) {
    return reshape(x, with_axis(x.shape(), -3, {groups, heads / groups}));
  };
  inputs[0] = grouped(inputs[0]);
  if (Tensor& mask = inputs.back(); inputs.size() == 4 && mask.rank() >= 3)
    mask = mask.dim(-3) == 1 ? unsqueeze(mask, {-3}) : grouped(mask);
  const Tensor y = engine::apply(builtin(op::attention), inputs, attributes)[0];
  return reshape(y, with_axis(with_axis(y.shape(), -4, {}), -3, {heads}));
}

Tensor grouped_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const AttentionOptions& options) {
  const Dim& groups = key.dim(-3);
  if (groups == query.dim(-3) || groups == 1) return attend(query, key, value, options);
  if (groups == 0 || differ(query.dim(-3) / groups * groups, query.dim(-3)))
    fail("attention: {} heads of keys do not divide {} heads of queries", groups, query.dim(-3));
  return attend_in_groups(operands_of(query, unsqueeze(key, {-3}), unsqueeze(value, {-3}), options.mask),
                          attributes_of(options));
}

Tensor softmax_or_zeros(const Tensor& scores) { return apply_one(builtin(op::safe_softmax), {scores}); }

Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  return softmax_or_zeros(masked_scores(attention_scores(query, key, options.scale), options));
}

Ops attention_ops() {
  const std::vector<AttributeSpec> attributes{defaulted(attr::scale, 0.0), defaulted(attr::causal, false),
                                              defaulted(attr::cached, false), defaulted(attr::window, 0),
                                              defaulted(attr::zeros_for, "masked")};
  return {{.name = "attention",
           .summary = "scaled dot-product attention of query, key, value and an optional mask",
           .inputs = {3, 4},
           .attributes = attributes,
           .precision = Precision::low,
           .dtypes = attention_dtype,
           .shapes = attention_shape,
           .decompose = attention_by_parts,
           .flops_per_element =
               [](const OpCall& call) {
                 const Dim& value_depth = call.shape(2).back();
                 return 2 * length_of(call.shape(1)) * (call.shape(1).back() + value_depth) /
                        max(value_depth, 1);
               },
           .gradient = attention_gradient,
           .batch = batch_broadcasting_to_first,
           .split = split_heads},
          {.name = "attention_gradient",
           .summary = "from query, key, value, dy and an optional mask, the gradients of the first three",
           .inputs = {4, 5},
           .attributes = attributes,
           .precision = Precision::unchanged,
           .dtypes = attention_gradient_dtypes,
           .shapes = attention_gradient_shapes,
           .decompose = attention_gradient_by_parts,
           .flops_per_element =
               [](const OpCall& call) {
                 const Dim& depth = call.shape(1).back();
                 return 2 * length_of(call.shape(1)) * (3 * depth + 2 * call.shape(2).back()) / max(depth, 1);
               },
           .split = split_heads}};
}

}  // namespace detail

using namespace detail;

Tensor attention(const Located<Tensor>& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  const auto has_heads = [](const Tensor& x) { return x.shape().size() >= 4; };
  const bool is_grouped = has_heads(query) && has_heads(key) && has_heads(value) && query.dim(-3) != 1 &&
                          differ(query.dim(-3), key.dim(-3));
  return is_grouped ? grouped_attention(query, key, value, options) : attend(query, key, value, options);
}

}  // namespace engine
