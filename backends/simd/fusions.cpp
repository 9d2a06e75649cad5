#include "simd/fusions.hpp"

#include "engine/ops/activation.hpp"
#include "engine/ops/clip.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/normalization.hpp"
#include "ops/families.hpp"
#include "ops/window.hpp"
#include "passes/matcher.hpp"
#include "passes/quantized.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

// ---- A pointwise convolution, an activation and a depthwise convolution

/// The inputs are x, the depthwise weight, the pointwise weight and its bias.
const Op& expanded_depthwise_op() {
  static constexpr auto shapes = [](const OpCall& call) {
    Shape expanded = call.shape();
    if (differ(std::exchange(expanded[1], call.shape(2)[0]), call.shape(2)[1]))
      fail("x must have {} channels", call.shape(2)[1]);
    return builtin(op::conv).shapes(
        {std::array{TensorType{call.dtype(), expanded}, call.inputs[1]}, call.attributes});
  };
  static const Op* const fused = new Op{
      .name = "expanded_depthwise",
      .inputs = 4,
      .attributes = window_attributes({required(attr::groups), defaulted(lowest_key, -HUGE_VAL),
                                       defaulted(highest_key, HUGE_VAL), defaulted(silu_key, false)}),
      .kind = OpKind::contraction,
      .dtypes = same_dtype<Accepts::floats>,
      .shapes = shapes,
      .decompose =
          [](const Tensors& x, const Attributes& attributes) {
            const Tensor limited =
                clamp(conv(x[0], x[2]) + x[3], attributes.get(lowest_key), attributes.get(highest_key));
            const Op& depthwise = builtin(op::conv);
            return Tensors{apply_one(depthwise, {attributes.get(silu_key) ? silu(limited) : limited, x[1]},
                                     attributes_for(depthwise, attributes))};
          },
      .flops_per_element =
          [](const OpCall& call) {
            const Dim pixels = max(spatial(shapes(call)[0]).count(), 1);
            return 2 * (spatial(call.shape(1)).count() +
                        call.shape()[1] * spatial(call.shape()).count() / pixels);
          }};
  return *fused;
}

bool is_pointwise(const Matcher& match, const Node& conv) {
  const Ints& strides = conv.attributes.get(attr::strides);
  const Ints& pads = conv.attributes.get(attr::pads);
  return spatial(match.type(conv.inputs[1]).shape) == Shape{1, 1} && conv.attributes.get(attr::groups) == 1 &&
         std::ranges::count(strides, 1) == std::ssize(strides) &&
         std::ranges::count(pads, 0) == std::ssize(pads);
}

/// As attributes of expanded_depthwise.
std::optional<Attributes> activation_of(const Matcher& match, const Node& node) {
  if (node.is(op::silu)) return Attributes{silu_key(true)};
  if (node.is(op::relu) || node.is(op::relu6))
    return Attributes{lowest_key(0.0), highest_key(node.is(op::relu) ? HUGE_VAL : 6.0)};
  const std::optional<double> low = node.is(op::clamp) ? match.number(node.inputs[1]) : std::nullopt;
  const std::optional<double> high = node.is(op::clamp) ? match.number(node.inputs[2]) : std::nullopt;
  if (!low || !high) return std::nullopt;
  return Attributes{lowest_key(*low), highest_key(*high)};
}

/// What lies between the two is a mobile network's largest tensor, and need never be whole.
bool merge_pointwise_into_depthwise(Rewriter& rewriter, Node& node) {
  const Matcher match(rewriter);
  if (!match.applies_to(node, op::conv) || match.type(node.outputs[0]).dtype != DType::float32 ||
      rewriter.constant(node.inputs[1]) == nullptr)
    return false;
  const auto groups = node.attributes.get(attr::groups);
  const Shape& filters = match.type(node.inputs[1]).shape;
  const Node* producer = rewriter.producer(node.inputs[0]);
  if (filters.size() != 4 || filters[0] != groups || filters[1] != 1 || producer == nullptr ||
      match.inner(node.inputs[0], producer->op->id) == nullptr)
    return false;
  const std::optional<Attributes> activation = activation_of(match, *producer);
  const Node* biased = activation ? match.inner(producer->inputs[0], op::add) : nullptr;
  const Node* pointwise = biased != nullptr ? match.inner(biased->inputs[0], op::conv) : nullptr;
  if (pointwise == nullptr || match.type(biased->inputs[0]) != match.type(node.inputs[0]) ||
      match.type(biased->inputs[1]).shape != Shape{groups, 1, 1} ||
      rewriter.constant(pointwise->inputs[1]) == nullptr || !is_pointwise(match, *pointwise))
    return false;
  Attributes attributes = node.attributes;
  for (const auto& [name, value] : *activation) attributes.set(name, value);
  const Tensors inputs =
      rewriter.tensors({pointwise->inputs[0], node.inputs[1], pointwise->inputs[1], biased->inputs[1]});
  return rewriter.replace(node, engine::apply(expanded_depthwise_op(), inputs, attributes)[0]);
}

// ---- Norms

/// The producer of a float32 input of the norm, if it is this operator and can become part of the norm.
const Node* deferrable(const Rewriter& rewriter, const Node& norm, std::size_t input, op::Id id) {
  const ValueId value = norm.inputs[input];
  const Node* node = rewriter.is_in_open_block(value) ? rewriter.producer(value, id) : nullptr;
  const auto is_free = [&](ValueId output) {
    return !rewriter.is_used_earlier(output) && output != norm.inputs[1] && output != norm.inputs[2];
  };
  return node != nullptr && rewriter.ir().type(value).dtype == DType::float32 &&
                 std::ranges::all_of(node->outputs, is_free)
             ? node
             : nullptr;
}

/// (x, gamma, beta, residual) -> (the layer norm of their sum, the sum)
const Op& add_layer_norm_op() {
  static const Op* const fused =
      new Op{.name = "add_layer_norm",
             .inputs = 4,
             .attributes = builtin(op::layer_norm).attributes,
             .dtypes = [](const OpCall&) { return DTypes(2, DType::float32); },
             .shapes = [](const OpCall& call) { return Shapes(2, builtin(op::layer_norm).shapes(call)[0]); },
             .decompose =
                 [](const Tensors& x, const Attributes& attributes) {
                   const Tensor sum = x[0] + x[3];
                   return Tensors{apply_one(builtin(op::layer_norm), {sum, x[1], x[2]}, attributes), sum};
                 }};
  return *fused;
}

bool merge_add_into_layer_norm(Rewriter& rewriter, Node& node) {
  const Node* add = node.is(op::layer_norm) ? deferrable(rewriter, node, 0, op::add) : nullptr;
  // Behind a product or a chain, the sum costs no pass over memory as it is.
  const auto needs_own_pass = [&](ValueId term) {
    const Node* producer = rewriter.producer(term);
    const bool fuses =
        rewriter.is_in_open_block(term) && rewriter.uses(term) == 1 &&
        (producer->op->kind == OpKind::contraction || producer->op->kind == OpKind::elementwise);
    return !fuses && rewriter.ir().type(term) == rewriter.ir().type(node.outputs[0]);
  };
  if (add == nullptr || !std::ranges::all_of(add->inputs, needs_own_pass)) return false;
  const Node sum = rewriter.take_producer(node.inputs[0]);
  node.op = &add_layer_norm_op();
  node.inputs = {sum.inputs[0], node.inputs[1], node.inputs[2], sum.inputs[1]};
  node.outputs.push_back(sum.outputs[0]);
  return false;
}

/// (x, gamma, beta) -> (x normalised with its own statistics, the mean, the variance)
const Op& batch_norm_with_moments_op() {
  static const Op* const fused = new Op{
      .name = "batch_norm_with_moments",
      .inputs = 3,
      .attributes = builtin(op::batch_norm).attributes,
      .kind = OpKind::contraction,
      .dtypes = [](const OpCall&) { return DTypes(3, DType::float32); },
      .shapes =
          [](const OpCall& call) {
            return Shapes{builtin(op::batch_norm).shapes(call)[0], {call.shape()[1]}, {call.shape()[1]}};
          },
      .decompose =
          [](const Tensors& x, const Attributes& attributes) {
            const auto [mean, variance] = channel_moments(x[0]);
            return Tensors{batch_norm(x[0], x[1], x[2], mean, variance, attributes.get(attr::epsilon)), mean,
                           variance};
          }};
  return *fused;
}

bool merge_moments_into_batch_norm(Rewriter& rewriter, Node& node) {
  const Node* moments =
      node.is(op::batch_norm) ? deferrable(rewriter, node, 3, op::channel_moments) : nullptr;
  if (moments == nullptr || moments->inputs[0] != node.inputs[0] ||
      moments->outputs != ValueIds{node.inputs[3], node.inputs[4]} ||
      rewriter.ir().type(node.inputs[0]).dtype != DType::float32)
    return false;
  const ValueIds statistics = rewriter.take_producer(node.inputs[3]).outputs;
  node.op = &batch_norm_with_moments_op();
  node.inputs.resize(3);
  node.outputs.insert(node.outputs.end(), statistics.begin(), statistics.end());
  return false;
}

/// An activation's gradient normalises x again. So the forward pass writes only the activation's result.
class RepeatedNorms {
 public:
  bool operator()(Rewriter& rewriter, Node& node) {
    if (node.op->kind != OpKind::elementwise) return false;
    for (ValueId& input : node.inputs) {
      const Node* norm = rewriter.producer(input);
      if (norm == nullptr || norm->op != &batch_norm_with_moments_op() || norm->outputs[0] != input ||
          !rewriter.is_used_earlier(input) || !rewriter.is_in_open_block(input))
        continue;
      if (input != last_.first) {
        const Tensors parts = rewriter.tensors(
            {norm->inputs[0], norm->inputs[1], norm->inputs[2], norm->outputs[1], norm->outputs[2]});
        last_ = {input, rewriter.value_of(builtin(op::batch_norm).decompose(parts, norm->attributes)[0])};
      }
      input = last_.second;
    }
    return false;
  }

 private:
  std::pair<std::optional<ValueId>, ValueId> last_;
};

// ---- The gradients of convolutions

/// Without strides it is one convolution, which can then take the steps behind it.
bool convolve_for_input_gradient(Rewriter& rewriter, Node& node) {
  const Matcher match(rewriter);
  if (!match.applies_to(node, op::conv_transpose) || rewriter.constant(node.inputs[1]) != nullptr)
    return false;
  const Ints& strides = node.attributes.get(attr::strides);
  return std::ranges::count(strides, 1) == std::ssize(strides) &&
         node.attributes.get(attr::sizes).is_static() && match.type(node.inputs[1]).shape.is_static() &&
         rewriter.replace(node, node.op->decompose(rewriter.tensors(node.inputs), node.attributes)[0]);
}

struct Fusion {
  op::Id last;  // of the pattern
  bool (*rule)(Rewriter&, Node&);
  /// Never destroyed: compiled graphs that the host keeps in static variables point to it.
  const Op& (*record)();
  Prepare prepare;
};

constexpr Fusion fusions[] = {
    {op::conv, merge_pointwise_into_depthwise, expanded_depthwise_op, prepare_expanded_depthwise},
    {op::quantize, tabulate_levels, look_up_op, prepare_look_up},
    {op::mean, average_before_dequantizing, mean_of_levels_op, prepare_mean_of_levels},
    {op::lstm, pair_directions, bidirectional_op, prepare_bidirectional},
    {op::gru, pair_directions, bidirectional_op, prepare_bidirectional},
    {op::scatter_add, keep_gradient_sparse, sparse_gradient_op, prepare_sparse_gradient},
    {op::scatter_add_elements, keep_gradient_sparse, sparse_gradient_op, prepare_sparse_gradient},
    {op::layer_norm, merge_add_into_layer_norm, add_layer_norm_op, prepare_layer_norm},
    {op::batch_norm, merge_moments_into_batch_norm, batch_norm_with_moments_op,
     prepare_batch_norm_with_moments},
};

}  // namespace

void fuse(Ir& graph) {
  lower_to_integers(graph);
  read_compact_weights(graph);
  keep_gates(graph);
  std::vector<Rule> rules;
  if (has_operator(graph, op::conv_transpose)) rules.emplace_back(convolve_for_input_gradient);
  if (has_operator(graph, op::attention)) rules.emplace_back(read_half_cache);
  if (has_operator(graph, op::channel_sums)) rules.emplace_back(RepeatedNorms());
  for (const Fusion& fusion : fusions) {
    if (has_operator(graph, fusion.last)) rules.emplace_back(fusion.rule);
  }
  if (!rules.empty()) rewrite(graph, rules);
}

std::optional<Kernel> prepare_fusion(KernelRequest& request) {
  for (const Fusion& fusion : fusions) {
    if (&fusion.record() == &request.op()) return fusion.prepare(request);
  }
  return std::nullopt;
}

}  // namespace engine::simd
