// "less_bn". A residual block is found in the traced graph, not by a cell's class or name: it is a sum whose
// two terms lead back, each through a plain chain of layers, to one value.
#include <algorithm>

#include "core/scope_exit.hpp"
#include "core/tensor_detail.hpp"
#include "ir/control_ops.hpp"
#include "nn/cell_state.hpp"
#include "runtime/pipeline.hpp"
#include "trace/function_access.hpp"

namespace engine::detail {
namespace {

class ResidualBlocks {
 public:
  explicit ResidualBlocks(const Ir& ir)
      : ir_(ir), producers_(ir.values.size()), is_weight_(ir.values.size()) {
    for (ValueId value = 0; value < ir.values.size(); ++value)
      is_weight_[value] = ir.values[value].constant.defined();
    for_each_node(ir.main, [&](const Node& node) {
      for (const ValueId output : node.outputs) {
        producers_[output] = &node;
        is_weight_[output] = node.blocks.empty() && activations(node).empty();
      }
      if (node.is(op::add) && activations(node).size() == 2) note_sum(node);
    });
  }

  /// The gammas of the batch norms that another follows in their branch.
  std::set<TensorIdentity> inner_gammas;

 private:
  ValueIds activations(const Node& node) const {
    ValueIds values = node.is(op::batch_norm) ? ValueIds{node.inputs[0]} : node.inputs;
    std::erase_if(values, [&](ValueId value) { return is_weight_[value]; });
    return values;
  }

  ValueIds chain_from(ValueId value) const {
    ValueIds chain{value};
    while (const Node* node = producers_[chain.back()]) {
      if (!node->blocks.empty() || activations(*node).size() != 1) break;
      chain.push_back(activations(*node)[0]);
    }
    return chain;
  }

  void note_sum(const Node& sum) {
    const std::array chains{chain_from(sum.inputs[0]), chain_from(sum.inputs[1])};
    const auto fork = std::ranges::find_first_of(chains[0], chains[1]);
    if (fork == chains[0].end()) return;
    for (const ValueIds& chain : chains) {
      bool is_followed = false;
      for (auto value = chain.begin(); *value != *fork; ++value) {
        const Node& node = *producers_[*value];
        if (node.is(op::batch_norm) && std::exchange(is_followed, true)) note_gamma(node.inputs[1]);
      }
    }
  }

  void note_gamma(ValueId value) {
    while (producers_[value] != nullptr && !producers_[value]->inputs.empty())
      value = producers_[value]->inputs[0];
    if (ir_.values[value].constant.defined()) inner_gammas.insert(identity_of(ir_.values[value].constant));
  }

  const Ir& ir_;
  std::vector<const Node*> producers_;
  std::vector<bool> is_weight_;
};

}  // namespace

void skip_inner_batch_norms(nn::Cell& cell, const Invocation& call) {
  CellState& state = state_of(cell);
  TensorTypes types;
  for (const Tensor& tensor : tensors_in(call.inputs)) {
    if (tensor.defined()) types.push_back(declarable(tensor.type()));
  }
  bool is_done = false;
  state.seeks_batch_norms_to_skip = false;
  const ScopeExit retry([&] { state.seeks_batch_norms_to_skip = !is_done; });
  const Ir ir = lower(GraphAccess::ir(trace_call(cell, call, types)));
  const ResidualBlocks blocks(ir);
  cell.apply([&](nn::Cell& each) {
    const auto is_inner = [&](const Parameter& parameter) {
      return blocks.inner_gammas.contains(identity_of(parameter));
    };
    if (std::ranges::any_of(each.get_parameters(false), is_inner)) each.add_flags({{skipped_flag, true}});
  });
  is_done = true;
}

}  // namespace engine::detail
