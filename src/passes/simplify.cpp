#include <unordered_map>

#include "core/tensor_detail.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/movement.hpp"
#include "engine/ops/registry.hpp"
#include "ir/control_ops.hpp"
#include "ops/phase.hpp"
#include "passes/matcher.hpp"
#include "passes/passes.hpp"
#include "passes/patterns.hpp"
#include "passes/quantized.hpp"
#include "passes/rewriter.hpp"
#include "trace/eager.hpp"

namespace engine::detail {
namespace {

/// A result so much larger than its inputs is cheaper to compute than to keep.
constexpr std::int64_t max_growth = 1 << 16;

bool is_pure_operator(const Node& node) {
  return !node.op->has_effect && node.blocks.empty() && !node.op->is_pinned;
}

bool fold(Rewriter& rewriter, Node& node) {
  if (!is_pure_operator(node)) return false;
  Tensors inputs;
  std::int64_t growth = 0;
  for (const ValueId input : node.inputs) {
    if (rewriter.constant(input) == nullptr) return false;
    const Tensor& tensor = inputs.emplace_back(*rewriter.constant(input));
    const Extent extent(tensor.type(), tensor.strides());
    growth -= (extent.high - extent.low) / size_of(tensor.dtype());
  }
  std::set<std::string> symbols;
  node.attributes.collect_symbols(symbols);
  if (!symbols.empty()) return false;

  for (const ValueId output : node.outputs) growth += rewriter.ir().type(output).shape.count().value();
  if (growth > max_growth && !node.op->view) return false;

  ValueIds results;
  try {
    for (const Tensor& result : evaluate(*node.op, inputs, node.attributes))
      results.push_back(rewriter.value_of(result));
  } catch (const Error&) {
    return false;  // it may be in a branch that is never taken; otherwise the run reports it
  }
  return rewriter.replace(node, results);
}

bool take_constant_branch(Rewriter& rewriter, Node& node) {
  const Tensor* selector = node.is(op::branch) ? rewriter.constant(node.inputs[0]) : nullptr;
  if (selector == nullptr) return false;
  const auto index = selector->item<std::int64_t>();
  if (index < -std::ssize(node.blocks) || index >= std::ssize(node.blocks)) return false;
  Block& arm = node.blocks[chosen_block(index, node.blocks.size())];
  if (rewriter.ir().types(arm.results) != rewriter.ir().types(node.outputs)) return false;
  rewriter.splice(arm);
  return rewriter.replace(node, arm.results);
}

/// `replace` checks the types, so these hold only where the other operand broadcasts nothing.
bool drop_identities(Rewriter& rewriter, Node& node) {
  if (node.inputs.empty() || node.outputs.empty() || !rewriter.ir().type(node.outputs[0]).shape.has_rank())
    return false;
  const auto replace_by = [&](std::size_t input) { return rewriter.replace(node, {node.inputs[input]}); };
  if (node.is(op::reshape) || node.is(op::broadcast_to) || node.is(op::cast) || node.is(op::stop_gradient))
    return replace_by(0);
  if (node.is(op::concat) && node.inputs.size() == 1) return replace_by(0);
  if ((node.is(op::mul) || node.is(op::div) || node.is(op::pow)) && rewriter.is_number(node.inputs[1], 1))
    return replace_by(0);
  if (node.is(op::mul) && rewriter.is_number(node.inputs[0], 1)) return replace_by(1);
  return false;
}

bool merge_reshapes(Rewriter& rewriter, Node& node) {
  const Node* earlier = node.is(op::reshape) ? rewriter.producer(node.inputs[0], op::reshape) : nullptr;
  if (earlier == nullptr) return false;
  return rewriter.replace(node,
                          reshape(rewriter.tensor(earlier->inputs[0]), node.attributes.get(attr::shape)));
}

/// The pairs that gradients and mixed precision leave: a matrix transposed twice, a value widened and
/// narrowed.
bool drop_round_trips(Rewriter& rewriter, Node& node) {
  const Node* earlier = node.inputs.size() == 1 ? rewriter.producer(node.inputs[0]) : nullptr;
  if (earlier == nullptr || earlier->op != node.op) return false;
  const Ir& ir = rewriter.ir();
  const bool is_lossless_cast =
      node.is(op::cast) && is_floating(ir.type(earlier->inputs[0]).dtype) &&
      is_floating(ir.type(node.inputs[0]).dtype) &&
      size_of(ir.type(node.inputs[0]).dtype) > size_of(ir.type(earlier->inputs[0]).dtype);
  return (is_lossless_cast || (transposes_matrix(ir, node) && transposes_matrix(ir, *earlier))) &&
         rewriter.replace(node, {earlier->inputs[0]});
}

/// (a b)' is b' a', which comes out row-major. So the gradient of a linear layer's weight has its layout.
bool transpose_operands(Rewriter& rewriter, Node& node) {
  const Ir& ir = rewriter.ir();
  if (!transposes_matrix(ir, node)) return false;
  const Matcher match(rewriter);
  ValueId value = node.inputs[0];
  std::vector<const Node*> casts;  // those of mixed precision
  while (match.inner(value, op::cast) != nullptr)
    value = casts.emplace_back(rewriter.producer(value))->inputs[0];
  const Node* product = match.inner(value, op::matmul);
  const Node* left = product != nullptr ? rewriter.producer(product->inputs[0]) : nullptr;
  if (left == nullptr || !transposes_matrix(ir, *left)) return false;
  Tensor turned =
      matmul(rewriter.tensor(product->inputs[1]), rewriter.tensor(left->inputs[0]), {.transpose_a = true});
  for (; !casts.empty(); casts.pop_back()) turned = cast(turned, ir.type(casts.back()->outputs[0]).dtype);
  return rewriter.replace(node, turned);
}

bool raise_by_multiplying(Rewriter& rewriter, Node& node) {
  if (!node.is(op::pow)) return false;
  const Tensor x = rewriter.tensor(node.inputs[0]);
  if (rewriter.is_number(node.inputs[1], 2)) return rewriter.replace(node, square(x));
  return rewriter.is_number(node.inputs[1], 3) && size_of(x.dtype()) >= 4 &&
         rewriter.replace(node, square(x) * x);
}

/// A view needs no kernel.
bool select_constant_index(Rewriter& rewriter, Node& node) {
  const Tensor* index = node.is(op::gather) ? rewriter.constant(node.inputs[1]) : nullptr;
  if (index == nullptr || index->rank() > 0 || !rewriter.ir().type(node.inputs[0]).shape.has_rank())
    return false;
  const Tensor x = rewriter.tensor(node.inputs[0]);
  const auto axis = node.attributes.get(attr::axis);
  const auto at = index->item<std::int64_t>();
  return x.dim(axis).is_static() && at >= -x.dim(axis).value() && at < x.dim(axis).value() &&
         rewriter.replace(node, select(x, axis, at));
}

/// Outside a GraphCell the phase is the stored one.
bool fix_phase(Rewriter& rewriter, Node& node) {
  return follows_phase(*node.op) && rewriter.ir().type(node.outputs[0]).shape.has_rank() &&
         rewriter.replace_reshaped(node, node.op->decompose(rewriter.tensors(node.inputs), node.attributes));
}

/// The convolution that computes `value` for no other user, if its weight is constant.
const Node* private_convolution(const Rewriter& rewriter, ValueId value) {
  const Node* node = rewriter.producer(value, op::conv);
  const bool qualifies = node != nullptr && rewriter.is_in_open_block(value) && rewriter.uses(value) == 1 &&
                         rewriter.constant(node->inputs[1]);
  return qualifies ? node : nullptr;
}

/// batch_norm(conv(x, w) + b) is conv(x, w * s) + ((b - mean) * s + beta), with s = gamma / deviation.
bool fold_batch_norm_into_conv(Rewriter& rewriter, Node& node) {
  const auto is_constant = [&](ValueId value) { return rewriter.constant(value) != nullptr; };
  if (!node.is(op::batch_norm) || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant))
    return false;
  const Node* bias_add = rewriter.producer(node.inputs[0], op::add);
  const Tensor bias = bias_add != nullptr ? known_value(rewriter, bias_add->inputs[1]) : Tensor();
  if (bias_add != nullptr && (rewriter.uses(node.inputs[0]) != 1 || !bias.defined())) return false;
  const Node* convolution = private_convolution(rewriter, bias_add ? bias_add->inputs[0] : node.inputs[0]);
  if (convolution == nullptr) return false;
  const Tensor weight = rewriter.tensor(convolution->inputs[1]);
  const auto parameter = [&](std::size_t input) {
    return cast(rewriter.tensor(node.inputs[input]), weight.dtype());
  };
  // Scaled half floats could overflow, and a bias may have broadcast a single filter to many channels.
  if (size_of(weight.dtype()) < 4 ||
      rewriter.ir().type(convolution->outputs[0]) != rewriter.ir().type(node.outputs[0]))
    return false;

  Shape per_filter(weight.rank(), 1);
  per_filter[0] = weight.dim(0);
  const Shape per_channel(per_filter.begin(), per_filter.end() - 1);
  Tensor scaled_weight;
  Tensor shift;
  {
    const RecorderScope eager(nullptr);
    const Tensor scale = parameter(1) / sqrt(parameter(4) + node.attributes.get(attr::epsilon));
    const Tensor mean = reshape(parameter(3), per_channel);
    const Tensor centred_bias = bias_add ? bias - mean : -mean;
    shift = centred_bias * reshape(scale, per_channel) + reshape(parameter(2), per_channel);
    scaled_weight = weight * reshape(scale, per_filter);
  }
  for (const auto& [made, source] :
       {std::pair(scaled_weight, convolution->inputs[1]), {shift, node.inputs[2]}}) {
    ValueInfo& value = rewriter.ir().values[rewriter.value_of(made)];
    value.name = rewriter.ir().values[source].name;
    value.is_frozen = rewriter.ir().values[source].is_frozen;
  }
  const Tensor x = rewriter.tensor(convolution->inputs[0]);
  return rewriter.replace(node,
                          apply_one(*convolution->op, {x, scaled_weight}, convolution->attributes) + shift);
}

/// One on its batch's own statistics stays whole until `fuse`, for a backend that takes the two together.
bool expand_fixed_batch_norm(Rewriter& rewriter, Node& node) {
  return node.is(op::batch_norm) && rewriter.producer(node.inputs[3], op::channel_moments) == nullptr &&
         expand_batch_norm(rewriter, node);
}

/// Lets a read, or an assigned value, stand for the later reads in its block.
class RepeatedReads {
 public:
  bool operator()(Rewriter& rewriter, const Node& node) {
    if (node.is(op::assign)) last_.erase(node.inputs[0]);
    if (node.is(op::assign) && rewriter.is_in_open_block(node.inputs[1]))
      last_[node.inputs[0]] = node.inputs[1];
    if (!node.is(op::read)) return false;
    const auto earlier = last_.find(node.inputs[0]);
    if (earlier != last_.end() && rewriter.is_in_open_block(earlier->second))
      return rewriter.replace(node, {earlier->second});
    last_[node.inputs[0]] = node.outputs[0];
    return false;
  }

 private:
  std::unordered_map<ValueId, ValueId> last_;  // by variable
};

/// concat(a, b, c) after concat(a, b) extends that one, as in a DenseNet. The planner can then keep both in
/// one place.
class GrowingConcats {
 public:
  bool operator()(Rewriter& rewriter, Node& node) {
    if (!node.is(op::concat)) return false;
    const std::int64_t axis = node.attributes.get(attr::axis);
    const Earlier earlier = std::exchange(last_[node.inputs[0]], {node.inputs, axis, node.outputs[0]});
    const std::size_t shared = earlier.parts.size();
    if (shared < 2 || shared >= node.inputs.size() || earlier.axis != axis ||
        !std::equal(earlier.parts.begin(), earlier.parts.end(), node.inputs.begin()) ||
        !rewriter.is_in_open_block(earlier.result))
      return false;
    Tensors parts = rewriter.tensors({node.inputs.begin() + shared - 1, node.inputs.end()});
    parts[0] = rewriter.tensor(earlier.result);
    const Tensor whole = concat(parts, axis);
    last_[node.inputs[0]].result = rewriter.value_of(whole);
    return rewriter.replace(node, whole);
  }

 private:
  struct Earlier {
    ValueIds parts;
    std::int64_t axis = 0;
    ValueId result = 0;
  };

  std::unordered_map<ValueId, Earlier> last_;  // by their first part
};

/// Remembers each node that it lets through, so it must be the last rule.
class CommonSubexpressions {
 public:
  bool operator()(Rewriter& rewriter, const Node& node) {
    if (!is_pure_operator(node) || node.outputs.empty()) return false;
    std::string key = fmt::format("{} {}", node.op->name, to_string(node.attributes));
    for (const ValueId input : node.inputs) {
      // Each mention of a number in the source is a constant of its own, and so is each folded `arange`.
      const Tensor* numbers = rewriter.constant(input);
      key += numbers != nullptr && numbers->is_contiguous() &&
                     numbers->count() <= (numbers->dtype() == DType::int64 ? max_bookkeeping_count : 1)
                 ? fmt::format(" {}={}", numbers->type(), bytes_of(*numbers))
                 : fmt::format(" %{}", input);
    }
    ValueIds& earlier = seen_[key];
    if (!earlier.empty() && earlier != node.outputs && rewriter.is_visible(earlier[0]))
      return rewriter.replace(node, earlier);
    earlier = node.outputs;
    return false;
  }

 private:
  std::unordered_map<std::string, ValueIds> seen_;
};

}  // namespace

bool transposes_matrix(const Ir& ir, const Node& node) {
  if (!node.is(op::transpose) || ir.type(node.inputs[0]).shape.size() != 2) return false;
  const Ints& order = node.attributes.get(attr::order);
  return order.empty() || order[0] % 2 != 0;
}

bool fold_constants(Rewriter& rewriter, Node& node) {
  return !expands_weight(rewriter.ir(), node) && fold(rewriter, node);
}

void expand_remaining_weights(Ir& ir) {
  bool has_any = false;
  for_each_node(ir.main, [&](const Node& node) { has_any = has_any || expands_weight(ir, node); });
  const auto expand = [](Rewriter& rewriter, Node& node) {
    const bool stays_quantized = !node.is(op::cast) && expands_weight(rewriter.ir(), node) &&
                                 rewriter.ir().type(node.outputs[0]).shape.count().value() > max_growth;
    return !stays_quantized && fold(rewriter, node);
  };
  if (has_any) rewrite(ir, {expand});
}

bool expand_batch_norm(Rewriter& rewriter, Node& node) {
  return node.is(op::batch_norm) && rewriter.ir().type(node.outputs[0]).shape.has_rank() &&
         rewriter.replace(node, node.op->decompose(rewriter.tensors(node.inputs), node.attributes)[0]);
}

void freeze_variables(Ir& ir) {
  std::set<ValueId> assigned;
  for_each_node(ir.main, [&](const Node& node) {
    if (node.is(op::assign)) assigned.insert(node.inputs[0]);
  });
  std::map<ValueId, Tensor> copies;
  rewrite(ir, {[&](Rewriter& rewriter, Node& node) {
            if (!node.is(op::read) || assigned.contains(node.inputs[0])) return false;
            Tensor& copy = copies[node.inputs[0]];
            const Tensor variable = rewriter.tensor(node.inputs[0]);
            if (!copy.defined())
              copy = variable.device().is_cpu() ? unobserved_clone(variable) : on_cpu(variable);
            ValueInfo& frozen = ir.values[rewriter.value_of(copy)];
            frozen.name = ir.values[node.inputs[0]].name;
            frozen.is_frozen = ir.values[node.inputs[0]].is_frozen;
            return rewriter.replace(node, copy);
          }});
}

void fold_batch_norms(Ir& ir) {
  const auto fix_statistics = [](Rewriter& rewriter, Node& node) {
    return node.is(op::running_batch_norm) && fix_phase(rewriter, node);
  };
  rewrite(ir, {fix_statistics});
  rewrite(ir, {fold_batch_norm_into_conv});
}

void merge_equal_nodes(Ir& ir) { rewrite(ir, {CommonSubexpressions()}); }

void recognize_patterns(Ir& ir) {
  const auto tidy = [](Rewriter& rewriter, Node& node) {
    const bool steers_gradients = op::is_control(node.op->id) || node.is(op::stop_gradient);
    return !steers_gradients && (fold_constants(rewriter, node) || drop_identities(rewriter, node));
  };
  rewrite(ir, {tidy, merge_reshapes, raise_by_multiplying});
  rewrite(ir, {recognize_activation, recognize_attention, recognize_rotary, recognize_normalization,
               regroup_normalization});
}

void simplify(Ir& ir, bool recognizes_patterns) {
  // One sweep does nearly everything; another finds what the removal of dead users allows.
  constexpr int max_sweeps = 3;
  for (int sweep = 0; sweep < max_sweeps; ++sweep) {
    std::vector<Rule> rules{fold_constants,       take_constant_branch,  drop_identities,
                            merge_reshapes,       drop_round_trips,      transpose_operands,
                            raise_by_multiplying, select_constant_index, gather_before_expanding,
                            recognize_activation};
    if (recognizes_patterns)
      rules.insert(rules.end(), {recognize_attention, group_repeated_heads, recognize_rotary,
                                 recognize_normalization, fold_into_layer_norm, regroup_normalization});
    rules.insert(rules.end(), {fix_phase, fold_batch_norm_into_conv, expand_fixed_batch_norm, RepeatedReads(),
                               GrowingConcats(), CommonSubexpressions()});
    if (!rewrite(ir, rules)) break;
  }
}

}  // namespace engine::detail
