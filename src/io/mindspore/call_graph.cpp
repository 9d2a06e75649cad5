#include "io/mindspore/call_graph.hpp"

namespace engine::detail::mindir {
namespace {

template <class Visit>
void for_each_name_used(const GraphProto& function, const Visit& visit) {
  for (const NodeProto& node : function.nodes) {
    if (!node.primitive) visit(node.callee);
    for (const std::string_view input : node.inputs) visit(input);
  }
  visit(function.output);
}

const NodeProto* find_tail(const GraphProto& function) {
  std::string_view name = function.output;
  for (auto node = function.nodes.rbegin(); node != function.nodes.rend(); ++node) {
    if (node->output != name) continue;
    if (!node->primitive || node->primitive->op_type != "Depend" || node->inputs.empty()) return &*node;
    name = node->inputs[0];
  }
  return nullptr;
}

}  // namespace

CallGraph::CallGraph(const ModelProto& model, Budget& budget) : budget_(budget) {
  std::vector<const GraphProto*> all{&model.main};
  for (const auto& [name, function] : model.functions) all.push_back(&function);

  std::map<std::string_view, const GraphProto*> owners;
  for (const GraphProto* function : all) {
    const auto own = [&](std::string_view name) {
      if (!owners.emplace(name, function).second || model.constants.contains(name) ||
          model.weights.contains(name))
        fail<FileError>("the name '{}' is defined twice", name);
    };
    for (const InputProto& input : function->inputs) own(input.name);
    for (const NodeProto& node : function->nodes) own(node.output);
    facts_[function].tail = find_tail(*function);
    for_each_name_used(*function, [&](std::string_view name) {
      if (const GraphProto* mentioned = model.function_named(name))
        facts_[mentioned].mentioned_by.insert(function);
    });
  }
  for (const GraphProto* function : all) {
    for_each_name_used(*function, [&](std::string_view name) {
      if (owners.contains(name)) capture(name, *function, *owners.at(name));
    });
  }
}

void CallGraph::capture(std::string_view name, const GraphProto& user, const GraphProto& owner) {
  if (&user == &owner || !facts_.at(&user).captures.insert(name).second) return;
  for (const GraphProto* function : leading_to(user, {&owner})) facts_.at(function).captures.insert(name);
}

Functions CallGraph::leading_to(const GraphProto& target, const Functions& barriers) const {
  Functions found;
  for (std::vector<const GraphProto*> pending{&target}; !pending.empty();) {
    const Functions& callers = facts_.at(pending.back()).mentioned_by;
    pending.pop_back();
    budget_.spend(callers.size());
    for (const GraphProto* caller : callers) {
      if (!barriers.contains(caller) && found.insert(caller).second) pending.push_back(caller);
    }
  }
  return found;
}

}  // namespace engine::detail::mindir
