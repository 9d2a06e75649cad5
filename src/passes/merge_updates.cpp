// An optimizer computes a weight and its state from the same few tensors, and assigns each. Those chains
// become one group with several outputs, which passes over memory once.
#include <list>
#include <unordered_map>
#include <unordered_set>

#include "passes/matcher.hpp"
#include "passes/passes.hpp"

namespace engine::detail {
namespace {

constexpr std::size_t max_update_steps = 40;

/// Chains of one shape that have a tensor in common. Nothing but each other and `assignments` has used their
/// results yet, so all of these can wait.
struct Update {
  Shape shape;
  std::vector<std::size_t> chains{};  // positions in the block
  std::vector<std::size_t> assignments{};
  std::size_t steps = 0;
  ValueIds results{};  // and the variables that they are assigned to
  ValueIds operands{};
};

class UpdateMerger {
 public:
  UpdateMerger(Ir& ir, Block& block) : ir_(ir), block_(block) {}

  void run() {
    for (std::size_t i = 0; i < block_.nodes.size(); ++i) visit(i);
    close_if([](const Update&) { return true; });
    if (finished_.empty()) return;
    for (const Node& node : block_.nodes) for_each_use(node, [&](ValueId value) { ++uses_[value]; });
    for (const ValueId result : block_.results) ++uses_[result];

    // Each group and its assignments take the place of the last of them.
    std::vector<std::vector<Node>> placed(block_.nodes.size());
    for (Update& update : finished_) {
      std::ranges::sort(update.chains);
      std::ranges::sort(update.assignments);
      std::vector<Node>& nodes = placed[std::max(update.chains.back(), update.assignments.back())];
      nodes.push_back(merged(update.chains));
      for (const std::size_t i : update.assignments) nodes.push_back(std::exchange(block_.nodes[i], {}));
    }
    for (std::size_t i = 0; Node & node : std::exchange(block_.nodes, {})) {
      if (node.op != nullptr) block_.nodes.push_back(std::move(node));
      std::ranges::move(placed[i++], std::back_inserter(block_.nodes));
    }
  }

 private:
  static bool has(const ValueIds& values, ValueId value) { return std::ranges::count(values, value) > 0; }

  void visit(std::size_t position) {
    const Node& node = block_.nodes[position];
    if (open_.size() > max_open) close(open_.begin());
    ValueIds used;
    for_each_use(node, [&](ValueId value) { used.push_back(value); });
    const auto is_used = [&](const Update& update) {
      return std::ranges::any_of(used, [&](ValueId value) { return has(update.results, value); });
    };
    if (is_elementwise_chain(ir_, node)) return add_chain(position, used, is_used);

    const bool assigns_variable = node.is(op::assign) && ir_.values[node.inputs[0]].is_variable();
    // A second assignment to one variable must stay behind the first.
    if (assigns_variable) close_if([&](const Update& update) { return has(update.results, used[0]); });
    const auto owner = assigns_variable ? std::ranges::find_if(open_, is_used) : open_.end();
    if (owner != open_.end()) {
      owner->assignments.push_back(position);
      owner->results.push_back(used[0]);
    } else {
      const bool is_ordered = !assigns_variable && has_effect(node);
      const bool overwrites_input = !assigns_variable && node.is(op::assign);
      close_if([&](const Update& update) {
        return is_used(update) || overwrites_input || (is_ordered && !update.assignments.empty());
      });
    }
  }

  template <class IsUsed>
  void add_chain(std::size_t position, ValueIds used, const IsUsed& is_used) {
    const Node& node = block_.nodes[position];
    Update joint{ir_.type(node.outputs[0]).shape, {position}, {}, members(node).size(), node.outputs};
    std::ranges::copy_if(used, std::back_inserter(joint.operands), [&](ValueId value) {
      return ir_.type(value).shape == joint.shape && !ir_.values[value].is_literal();
    });
    const ValueIds own = joint.operands;
    for (auto next = open_.begin(); next != open_.end();) {
      const auto other = next++;
      const bool is_related =
          is_used(*other) || std::ranges::find_first_of(own, other->operands) != own.end();
      if (is_related && other->shape == joint.shape && joint.steps + other->steps <= max_update_steps) {
        const auto take = [](auto& to, const auto& from) { to.insert(to.end(), from.begin(), from.end()); };
        take(joint.chains, other->chains);
        take(joint.assignments, other->assignments);
        take(joint.results, other->results);
        take(joint.operands, other->operands);
        joint.steps += other->steps;
        open_.erase(other);
      } else if (is_used(*other)) {
        close(other);
      }
    }
    open_.push_back(std::move(joint));
  }

  void close(std::list<Update>::iterator update) {
    if (update->chains.size() > 1 && !update->assignments.empty()) finished_.push_back(std::move(*update));
    open_.erase(update);
  }

  template <class Condition>
  void close_if(const Condition& condition) {
    for (auto next = open_.begin(); next != open_.end();) {
      if (const auto update = next++; condition(*update)) close(update);
    }
  }

  /// The chains stay whole within it, for a backend that takes only one at a time.
  Node merged(const std::vector<std::size_t>& chains) {
    Node group{&builtin(op::fused)};
    Block& body = group.blocks.emplace_back();
    for (const std::size_t i : chains) {
      for_each_use(block_.nodes[i], [&](ValueId value) { --uses_[value]; });
      body.nodes.push_back(std::exchange(block_.nodes[i], {}));
    }
    std::unordered_map<ValueId, ValueId> inner;
    for (Node& chain : body.nodes) {
      ValueId& result = chain.outputs[0];
      if (uses_[result] == 0) continue;
      group.outputs.push_back(result);
      result = inner[group.outputs.back()] = ir_.add_value({ir_.values[result].type});
      body.results.push_back(result);
    }
    replace_uses(body, inner);
    return group;
  }

  /// Keeps the pass linear. An update's chains stand close together.
  static constexpr std::size_t max_open = 8;

  Ir& ir_;
  Block& block_;
  std::list<Update> open_;
  std::vector<Update> finished_;
  std::unordered_map<ValueId, std::size_t> uses_;
};

/// A barrier keeps a gradient's large operands from waiting for the update. A gradient that is made from a
/// few rows has none, and joins the group that alone reads it.
bool take_in_sparse_gradient(Rewriter& rewriter, Node& node) {
  const Ir& ir = rewriter.ir();
  if (!node.is(op::fused) || !is_elementwise_chain(ir, members(node)[0])) return false;
  std::map<ValueId, std::size_t> reads;
  for_each_use(node, [&](ValueId value) { ++reads[value]; });
  for (const auto& [value, count] : reads) {
    const Node* barrier = Matcher(rewriter).inner(value, op::barrier, count);
    if (barrier == nullptr || ir.type(value) != ir.type(node.outputs[0])) continue;
    const ValueId gradient = barrier->inputs[0];
    const Node* source = rewriter.is_in_open_block(gradient) ? rewriter.producer(gradient) : nullptr;
    const bool only_places = source != nullptr && source->op->kind == OpKind::contraction &&
                             !source->op->flops_per_element && source->outputs.size() == 1;
    if (!only_places || rewriter.uses(gradient) != 1) continue;
    replace_uses(node.blocks[0], {{value, gradient}});
    rewriter.take_producer(value);
    node.blocks[0].nodes.insert(node.blocks[0].nodes.begin(), rewriter.take_producer(gradient));
    break;
  }
  return false;
}

void merge_updates_in(Ir& ir, Block& block) {
  for (Node& node : block.nodes) {
    for (Block& nested : node.is(op::fused) ? std::span<Block>() : node.blocks) merge_updates_in(ir, nested);
  }
  if (std::ranges::any_of(block.nodes, [](const Node& node) { return node.is(op::assign); }))
    UpdateMerger(ir, block).run();
}

}  // namespace

void merge_updates(Ir& ir) {
  merge_updates_in(ir, ir.main);
  if (has_operator(ir, op::barrier)) rewrite(ir, {take_in_sparse_gradient});
}

}  // namespace engine::detail
