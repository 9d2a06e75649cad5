#include "trace/tape.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "ir/control_ops.hpp"

namespace engine::detail {
namespace {

std::vector<std::weak_ptr<Tape>>& tapes_of_thread() {
  std::vector<std::weak_ptr<Tape>>& tapes = thread_context().live_tapes;
  std::erase_if(tapes, std::mem_fn(&std::weak_ptr<Tape>::expired));
  return tapes;
}

/// Memory that the host owns has no storage, and counts as one block.
const void* block_of(const Tensor& tensor) { return storage_of(tensor).get(); }

bool overlap(const Tensor& a, const Tensor& b) {
  return !a.is_traced() &&
         Extent(a.type(), a.strides()).overlaps(a.data(), Extent(b.type(), b.strides()), b.data());
}

}  // namespace

std::shared_ptr<Tape> Tape::make() {
  auto tape = std::make_shared<Tape>();
  tapes_of_thread().push_back(tape);
  return tape;
}

ValueId Tape::add(const Tensor& tensor, bool is_tracked) {
  // Not add_value: a long eager loop is no mistake, as a graph of that size would be.
  ir_.values.push_back({{tensor.type()}});
  const auto value = static_cast<ValueId>(ir_.values.size() - 1);
  hold(value, tensor, is_tracked);
  return value;
}

void Tape::hold(ValueId value, const Tensor& tensor, bool is_tracked) {
  ir_.values[value].constant = tensor;
  by_storage_.emplace(block_of(tensor), value);
  if (is_tracked) tracked_[identity_of(tensor)] = value;
}

ValueId Tape::watch(const Tensor& tensor) {
  const std::optional<ValueId> known = find(tensor);
  return known ? *known : add(tensor, true);
}

void Tape::forget(const Tensor& tensor) { tracked_.erase(identity_of(tensor)); }

std::optional<ValueId> Tape::find(const Tensor& tensor) const {
  if (const auto found = tracked_.find(identity_of(tensor)); found != tracked_.end()) return found->second;
  if (storage_of(tensor) && changed_.contains(storage_of(tensor))) {
    fail<RuntimeError>(
        "a {} was changed in place through another view, so its gradient is unknown; use the operator that "
        "returns a new tensor",
        tensor.type());
  }
  return std::nullopt;
}

void Tape::note(const Op& op, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                const Attributes& attributes, bool always) {
  SmallVector<std::optional<ValueId>> found;
  for (const Tensor& input : inputs) found.push_back(find(input));
  const auto is_tracked = [&](const Tensor& output) {
    bool depends = always;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      depends = depends || (found[i] && carries_gradient(op, inputs[i].dtype(), output.dtype()));
    return depends;
  };
  if (std::ranges::none_of(outputs, is_tracked)) return;

  Node node{.op = &op, .attributes = attributes};
  for (std::size_t i = 0; i < inputs.size(); ++i)
    node.inputs.push_back(found[i] ? *found[i] : add(inputs[i], false));
  for (const Tensor& output : outputs) node.outputs.push_back(add(output, is_tracked(output)));
  nodes_.push_back(std::move(node));
}

void Tape::release_since(ValueId token) {
  for (auto node = nodes_.rbegin(); node->outputs[0] != token; ++node) {
    for (const ValueId output : node->outputs) {
      Tensor& held = ir_.values[output].constant;
      if (!can_recompute(*node) || !held.defined() || !is_last_handle(held)) continue;
      forget(held);
      held = {};
    }
  }
}

bool Tape::any_lives() { return !tapes_of_thread().empty(); }

/// Each tape keeps a copy of what it holds of that memory. The target then stands for the source, except
/// that a variable remains what its gradient is taken for.
void Tape::before_overwriting(const Tensor& target, const Tensor& source) {
  std::unordered_map<TensorIdentity, std::pair<Tensor, Tensor>> copies;  // shared, so that nested tapes agree
  for (const std::weak_ptr<Tape>& weak : tapes_of_thread()) {
    Tape& tape = *weak.lock();
    const std::optional<ValueId> from =
        source.defined() && !is_variable(target) ? tape.find(source) : std::nullopt;
    std::optional<ValueId> variable;
    bool has_gradient = from.has_value();

    const auto [begin, end] = tape.by_storage_.equal_range(block_of(target));
    ValueIds holders;
    for (auto entry = begin; entry != end; ++entry) holders.push_back(entry->second);
    for (const ValueId value : holders) {
      const Tensor held = tape.ir_.values[value].constant;
      if (!held.defined() || !overlap(held, target)) continue;
      TensorIdentity handle = identity_of(held);
      if (!copies.contains(handle)) copies[handle] = {held, unobserved_clone(held)};
      const bool was_tracked = tape.tracked_.erase(handle) > 0;
      tape.hold(value, copies[handle].second, was_tracked);
      if (was_tracked && is_variable(held)) variable = value;
      has_gradient = has_gradient || was_tracked;
    }
    if (is_variable(target) ? !variable : !has_gradient) continue;
    if (!variable && block_of(target) != nullptr) tape.changed_.insert(storage_of(target));
    const ValueId now = tape.add(target, true);
    if (variable || from)
      tape.nodes_.push_back({&builtin(op::barrier), {variable ? *variable : *from}, {now}});
  }
}

bool can_be_levels(DType dtype) { return is_integer(dtype) && size_of(dtype) <= 4; }

namespace {

bool keeps_levels(const Op& op, DType input, DType output) {
  if (op.id == op::cast)
    return size_of(output) > size_of(input) && (is_unsigned(input) || !is_unsigned(output));
  return op.view || std::ranges::count(std::array{op::barrier, op::clamp, op::concat, op::gather,
                                                  op::integer_conv, op::integer_matmul, op::max_pool,
                                                  op::maximum, op::minimum, op::pad, op::relu},
                                       op.id) > 0;
}

}  // namespace

bool carries_gradient(const Op& op, DType input, DType output) {
  if (op.id == op::stop_gradient) return false;
  if (can_be_levels(output))
    return op.id == op::quantize || (can_be_levels(input) && keeps_levels(op, input, output));
  return is_floating(output) || (output == stack_dtype && (input == stack_dtype || op.is_pinned));
}

bool can_recompute(const Node& node) {
  return node.blocks.empty() && !node.op->has_effect && !node.op->is_pinned && node.op->dtypes;
}

}  // namespace engine::detail
