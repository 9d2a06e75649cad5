#include "train/trained_weights.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "engine/train/step.hpp"
#include "ir/stacks.hpp"
#include "nn/cell_state.hpp"
#include "nn/logits.hpp"
#include "nn/producers.hpp"
#include "trace/tape.hpp"
#include "trace/tracer.hpp"

namespace engine {
namespace detail {
namespace {

using Variables = std::unordered_map<TensorIdentity, Tensor>;

bool is_flat(const Node& node) {
  return node.is_any(
      {op::stop_gradient, op::floor, op::ceil, op::round, op::sign, op::floor_div, op::trunc_div});
}

bool can_have_gradient(const Type& type) {
  return type.is_function() || is_floating(type.tensor.dtype) || type.tensor.dtype == stack_dtype ||
         can_be_levels(type.tensor.dtype);
}

/// The variables with `requires_grad` that a gradient of the loss may reach.
Variables weights_behind(const Tensor& loss, Tracer& tracer) {
  ValueIds pending{tracer.id_of(loss)};
  const Ir& ir = tracer.ir();
  const Producers producers(ir, tracer.open_nodes());
  std::unordered_set<const Node*> seen;
  Variables weights;
  while (!pending.empty()) {
    const ValueInfo& value = ir.values[pending.back()];
    const Node* node = producers.of(pending.back());
    pending.pop_back();
    if (!can_have_gradient(value.type)) continue;
    if (value.constant.defined() && is_variable(value.constant) && !value.is_frozen)
      weights.emplace(identity_of(value.constant), value.constant);
    if (node == nullptr || is_flat(*node) || !seen.insert(node).second) continue;
    for (const ValueId input : node->inputs) {
      const bool are_levels =
          !value.type.is_function() && can_be_levels(value.type.tensor.dtype) && node->op->dtypes;
      if (!are_levels || carries_gradient(*node->op, ir.type(input).dtype, value.type.tensor.dtype))
        pending.push_back(input);
    }
    for (const Block* block : producers.blocks_of(*node))
      pending.insert(pending.end(), block->results.begin(), block->results.end());
  }
  return weights;
}

}  // namespace

void check_trained_weights(const Tensor& loss, const nn::Cell& network, const Parameters& trained) {
  Tracer* tracer = Tracer::current();
  if (tracer == nullptr) return;
  const Variables used = weights_behind(loss, *tracer);
  const auto is_used = [&](const Parameter& weight) { return used.contains(identity_of(weight)); };
  const Parameters owned = network.get_parameters();
  const Parameters foreign = without(trained, owned);

  Variables strays = used;
  for (const Parameters* known : {&owned, &foreign}) {
    for (const Parameter& weight : *known) strays.erase(identity_of(weight));
  }
  for (const auto& [identity, stray] : strays)
    fail(
        "the loss depends on the {} parameter '{}', which belongs to no cell of the network and so would be "
        "neither trained nor saved; add it with `parameter` or its cell with `child`, or call "
        "set_requires_grad(false)",
        stray.type(), variable_of(stray).name);

  const Parameters untrained = without(owned, trained);
  const auto old = std::ranges::find_if_not(foreign, is_used);
  const auto added = std::ranges::find_if(untrained, is_used);
  if (old != foreign.end() && added != untrained.end())
    fail(
        "the optimizer has a parameter '{}' that is not the network's, and lacks the network's '{}'; make "
        "the optimizer after replacing parameters or children",
        old->name(), added->name());

  if (std::ranges::none_of(trained, is_used))
    fail(
        "the loss depends on none of the weights that are trained; they are frozen or unused, or an operator "
        "without a gradient, such as argmax or round, lies between");
}

}  // namespace detail

Parameters train::unused_params(nn::Cell& network, const Tensors& inputs) {
  using namespace detail;
  Tracer tracer;
  Values traced;
  for (const Tensor& input : inputs)
    traced.emplace_back(tracer.input(std::to_string(traced.size()), input.type()));
  const Variables used = weights_behind(first_output(network.invoke(traced)), tracer);
  Parameters unused = network.trainable_params();
  std::erase_if(unused, [&](const Parameter& weight) { return used.contains(identity_of(weight)); });
  return unused;
}

}  // namespace engine
