#include "passes/rewriter.hpp"

#include <algorithm>
#include "core/fail.hpp"
#include "engine/ops/movement.hpp"
#include "passes/passes.hpp"

namespace engine::detail {

bool rewrite(Ir& ir, const std::vector<Rule>& rules) {
  Rewriter rewriter(ir, rules);
  const RecorderScope scope(&rewriter);
  rewriter.rewrite_block(ir.main);
  eliminate_dead_code(ir);
  return rewriter.changed_;
}

Rewriter::Rewriter(Ir& graph, const std::vector<Rule>& rules)
    : Recorder(graph), rules_(rules), facts_(graph.values.size()) {
  adopt_constants();
  for (const Node& node : graph.main.nodes) for_each_use(node, [&](ValueId value) { ++facts_[value].uses; });
  for (const ValueId result : graph.main.results) ++facts_[result].uses;
}

const Node* Rewriter::producer(ValueId value, op::Id id) const {
  const Node* node = producer(value);
  return node != nullptr && node->is(id) ? node : nullptr;
}

bool Rewriter::is_in_open_block(ValueId value) const {
  return is_visible(value) && facts_[value].depth == open_.size();
}

const Node* Rewriter::latest(op::Id id, std::size_t within) const {
  for (auto node = open_.back().rbegin(); node != open_.back().rend() && within-- > 0; ++node) {
    if (node->op != nullptr && node->is(id)) return &*node;
  }
  return nullptr;
}

const Tensor* Rewriter::constant(ValueId value) const {
  const Tensor& tensor = ir().values[value].constant;
  return tensor.defined() ? &tensor : nullptr;
}

bool Rewriter::is_number(ValueId value, double number) const {
  const Tensor* tensor = constant(value);
  return tensor != nullptr && tensor->count() == 1 && tensor->item<double>() == number;
}

bool Rewriter::replace(const Node& node, const ValueIds& values) {
  if (ir().types(values) != ir().types(node.outputs)) return false;
  ValueIds resolved = values;
  resolve(resolved);
  for (std::size_t i = 0; i < resolved.size(); ++i) {
    facts_[node.outputs[i]].replacement = resolved[i];
    facts_[resolved[i]].uses += facts_[node.outputs[i]].uses;
    std::string& name = ir().values[resolved[i]].name;
    if (name.empty()) name = ir().values[node.outputs[i]].name;  // for error messages
  }
  return changed_ = true;
}

bool Rewriter::replace_reshaped(const Node& node, Tensors results) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Shape& shape = ir().type(node.outputs[i]).shape;
    if (results[i].shape() != shape) results[i] = reshape(results[i], shape);
  }
  if (!replace(node, values_of(results)))
    fail<TypeError>("{}: a rule gave results of the wrong types", node.op->name);
  return true;
}

void Rewriter::splice(Block& block) {
  for (Node& node : block.nodes) visit(std::move(node));
}

std::vector<Node*> Rewriter::nodes_from(ValueId value) {
  std::vector<Node*> nodes;
  for (auto node = open_[facts_[value].depth - 1].rbegin(); nodes.empty() || nodes.back() != producer(value);
       ++node)
    nodes.push_back(&*node);
  std::ranges::reverse(nodes);
  return nodes;
}

Node Rewriter::take_producer(ValueId value) {
  Node node = std::exchange(*facts_[value].producer, {});
  for (const ValueId output : node.outputs) facts_[output].producer = nullptr;
  return node;
}

void Rewriter::replace_producer(ValueId value, Node node) {
  Node& place = *facts_[value].producer;
  take_producer(value);
  note_outputs(place = std::move(node), facts_[value].position);
}

void Rewriter::append(Node node) {
  if (!node.origin) node.origin = current_origin();
  resolve(node.inputs);
  for (const ValueId input : node.inputs) ++facts_[input].uses;
  visit(std::move(node));
}

void Rewriter::visit(Node node) {
  resolve(node.inputs);
  for (Block& block : node.blocks) rewrite_block(block);
  const OriginScope origin(node.origin);
  for (const Rule& rule : rules_) {
    if (rule(*this, node)) return;
  }
  note_outputs(open_.back().emplace_back(std::move(node)), ++positions_);
}

void Rewriter::note_outputs(Node& kept, std::size_t position) {
  facts_.resize(ir().values.size());
  for (const ValueId input : kept.inputs) facts_[input].is_used_earlier = true;
  for (const Block& block : kept.blocks) {
    for (const ValueId result : block.results) facts_[result].is_used_earlier = true;
  }
  for (const ValueId output : kept.outputs) {
    facts_[output].position = position;
    facts_[output].producer = &kept;
    facts_[output].depth = open_.size();
  }
}

void Rewriter::rewrite_block(Block& block) {
  open_block(block.parameters);
  splice(block);
  resolve(block.results);
  block.nodes = close_block().nodes;
}

void Rewriter::open_block(const ValueIds& /*parameters*/) { open_.emplace_back(); }

Block Rewriter::close_block() {
  Block block;
  facts_.resize(ir().values.size());
  for (Node& node : open_.back()) {
    for (const ValueId output : node.outputs) facts_[output].producer = nullptr;
    if (node.op != nullptr) block.nodes.push_back(std::move(node));
  }
  open_.pop_back();
  return block;
}

void Rewriter::resolve(ValueIds& values) {
  facts_.resize(ir().values.size());
  for (ValueId& value : values) {
    while (const std::optional<ValueId> replacement = facts_[value].replacement) value = *replacement;
  }
}

}  // namespace engine::detail
