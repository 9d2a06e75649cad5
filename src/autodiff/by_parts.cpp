// The gradient of an operator that has only a decomposition is again such an operator, to any order.
#include <mutex>

#include "autodiff/backward.hpp"
#include "autodiff/expand.hpp"
#include "autodiff/pullback.hpp"
#include "passes/rewriter.hpp"

namespace engine::detail {
namespace {

/// Per input of the original operator, 1 if its gradient is a result. The outputs' gradients follow the
/// inputs.
std::string wanted_key(const Op& op) { return op.name + ".wanted"; }

template <class List, class Item>
List of_wanted(const Op& op, const OpCall& call, Item TensorType::*member) {
  const Ints& wanted = call.attribute<Ints>(wanted_key(op));
  List list;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] != 0) list.push_back(call.inputs[i].*member);
  }
  return list;
}

Tensors differentiate_parts(const Op& op, const Tensors& operands, const Attributes& attributes) {
  const Ints& wanted = attributes.get<Ints>(wanted_key(op));
  Attributes own;
  for (const AttributeSpec& spec : op.attributes) own.set(spec.name, *attributes.find(spec.name));
  const auto seeds = operands.begin() + std::ssize(wanted);
  Tensors inputs(operands.begin(), seeds);
  Tensors roots;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] != 0) roots.push_back(inputs[i]);
  }
  const ExactScope exact;
  const Pullback pullback(roots, {}, [&](const Tensors& watched) {
    auto next = watched.begin();
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i] != 0) inputs[i] = *next++;
    }
    return op.decompose(inputs, own);
  });
  return pullback({seeds, operands.end()}).inputs;
}

const Op& gradient_op(const Op& op) {
  // Never destroyed, like the registry.
  static auto* const known = new std::pair<std::mutex, std::map<const Op*, Op>>();
  const std::scoped_lock lock(known->first);
  const auto [entry, added] = known->second.try_emplace(&op);
  if (added) {
    entry->second = {
        .name = op.name + ".gradient",
        .inputs = {1, Arity::any},
        .attributes = op.attributes,
        .precision = Precision::unchanged,
        .dtypes = [&op](const OpCall& call) { return of_wanted<DTypes>(op, call, &TensorType::dtype); },
        .shapes = [&op](const OpCall& call) { return of_wanted<Shapes>(op, call, &TensorType::shape); },
        .decompose =
            [&op](const Tensors& operands, const Attributes& attributes) {
              return differentiate_parts(op, operands, attributes);
            }};
    entry->second.attributes.push_back(required<Ints>(wanted_key(op)));
  }
  return entry->second;
}

}  // namespace

bool expand_gradients_by_parts(Ir& ir) {
  const auto is_by_parts = [](const Node& node) {
    return node.op->name.ends_with(".gradient") && node.op->decompose;
  };
  bool has_any = false;
  for_each_node(ir.main, [&](const Node& node) { has_any = has_any || is_by_parts(node); });
  const auto expand = [&](Rewriter& rewriter, Node& node) {
    return is_by_parts(node) && rewriter.replace_reshaped(
                                    node, node.op->decompose(rewriter.tensors(node.inputs), node.attributes));
  };
  return has_any && rewrite(ir, {expand});
}

Tensors gradient_by_parts(const Op& op, const GradientCall& call) {
  Tensors operands(call.inputs.begin(), call.inputs.end());
  operands.insert(operands.end(), call.output_gradients.begin(), call.output_gradients.end());
  Attributes attributes = call.attributes;
  attributes.set(wanted_key(op), Ints(call.wanted.begin(), call.wanted.end()));
  const Tensors results = engine::apply(gradient_op(op), operands, attributes);

  Tensors gradients;
  auto result = results.begin();
  for (const bool is_wanted : call.wanted) gradients.push_back(is_wanted ? *result++ : Tensor());
  return gradients;
}

}  // namespace engine::detail
