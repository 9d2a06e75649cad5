#include "trace/recorder.hpp"

#include <algorithm>
#include <atomic>

#include "core/fail.hpp"
#include "core/symbols.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "engine/core/host.hpp"
#include "ir/control_ops.hpp"

namespace engine::detail {
namespace {

std::atomic<std::uint64_t> last_recording{0};

/// One step of a loop, which mixed precision must not make change its dtypes.
Tensors take_step(const TensorsFunction& body, const Tensors& state) {
  Tensors next = body(state);
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (const PrecisionPolicy* policy = mode().precision) next[i] = policy->state(next[i], state[i].dtype());
  }
  return next;
}

}  // namespace

Recorder::Recorder(Ir& ir) : ir_(ir), id_(++last_recording) {}

void Recorder::adopt_constants() {
  for (ValueId value = 0; value < ir_.values.size(); ++value) {
    const Tensor& constant = ir_.values[value].constant;
    if (constant.defined()) constants_.emplace(identity_of(constant), value);
  }
}

Tensors Recorder::record(const Op& op, std::span<const Tensor> inputs, Attributes attributes) {
  const TensorTypes types = infer_types(op, types_of(inputs), attributes);
  Node node{.op = &op, .attributes = std::move(attributes)};
  for (const Tensor& input : inputs) {
    const bool is_target = node.inputs.empty() && (node.is(op::read) || node.is(op::assign));
    node.inputs.push_back(is_target ? id_of(input) : value_of(input));
  }
  Tensors outputs = add_node(std::move(node), types);
  if (op.view && outputs[0].is_traced()) {
    share_storage(outputs[0], inputs[0]);
    set_is_view(outputs[0], true);
  }
  return outputs;
}

Tensors Recorder::add_node(Node node, std::span<const TensorType> outputs) {
  for (const TensorType& type : outputs) node.outputs.push_back(ir_.add_value({{type}}));
  const ValueIds ids = node.outputs;
  append(std::move(node));
  return tensors(ids);
}

Block Recorder::record_block(std::span<const TensorType> parameters, const TensorsFunction& body) {
  ValueIds ids;
  for (const TensorType& type : parameters) ids.push_back(ir_.add_value({{type}}));
  open_block(ids);
  ValueIds results;
  try {
    results = values_of(body(tensors(ids)));
  } catch (...) {
    close_block();
    throw;
  }
  return {ids, close_block().nodes, results};
}

Tensors Recorder::add_branch(ValueId selector, std::vector<Block> arms) {
  TensorTypes types = ir_.types(arms[0].results);
  for (const Block& arm : arms) {
    for (std::size_t i = 0; i < types.size(); ++i) {
      const TensorType& type = ir_.type(arm.results[i]);
      if (type != types[i])
        types[i] = join_types({types[i]}, {type}, fmt::format("result {} of a switch's branches", i)).tensor;
    }
  }
  return add_node({&builtin(op::branch), {selector}, {}, {}, std::move(arms)}, types);
}

Tensors Recorder::loop(const LoopCondition& condition, const TensorsFunction& body, const Tensors& initial) {
  Node node{&builtin(op::while_loop), values_of(initial)};

  // A size that a step changes becomes a symbol, and the body is recorded again for that.
  TensorTypes state = types_of(initial);
  Block step;
  for (bool widened = true; widened;) {
    step = record_block(state, [&](const Tensors& now) { return take_step(body, now); });
    widened = false;
    for (std::size_t i = 0; i < state.size(); ++i) {
      Shape& shape = state[i].shape;
      const Type next = ir_.values[step.results[i]].type;
      Shape joined =
          join_types({state[i]}, next, fmt::format("state {} of a while_loop and its next value", i))
              .tensor.shape;
      for (std::size_t axis = 0; axis < joined.size(); ++axis) {
        if (shape[axis] != initial[i].shape()[axis]) joined[axis] = shape[axis];  // already wide
      }
      widened = widened || joined != shape;
      shape = joined;
    }
  }
  node.blocks.push_back(record_block(state, [&](const Tensors& now) { return Tensors{condition(now)}; }));
  check_condition_type(ir_.type(node.blocks[0].results[0]));
  node.blocks.push_back(std::move(step));
  return add_node(std::move(node), state);
}

Tensors Recorder::measure(const Tensor& sizes) {
  TensorTypes markers;
  while (std::ssize(markers) < sizes.count()) markers.push_back({DType::boolean, {fresh_symbol(), 0}});
  return add_node({&builtin(op::measure), {value_of(sizes)}}, markers);
}

ValueId Recorder::value_of(const Tensor& tensor) {
  return id_of(is_variable(tensor) ? record(builtin(op::read), {&tensor, 1}, {})[0] : tensor);
}

ValueIds Recorder::values_of(std::span<const Tensor> all) {
  ValueIds values;
  for (const Tensor& one : all) values.push_back(value_of(one));
  return values;
}

ValueId Recorder::id_of(const Tensor& tensor) {
  if (tensor.is_traced()) {
    const auto [recording, value] = traced_value(tensor);
    require_own(recording);
    return value;
  }
  const TensorIdentity identity = identity_of(tensor);
  const auto known = constants_.find(identity);
  if (known != constants_.end()) return known->second;
  if (!is_variable(tensor) && needs_copy(tensor)) {
    originals_.push_back(tensor);
    const ValueId copy = id_of(snapshot(tensor));
    return constants_[identity] = copy;
  }
  const ValueId value = constants_[identity] = ir_.add_value({.type = {tensor.type()}, .constant = tensor});
  if (is_variable(tensor)) {
    ir_.values[value].is_frozen = !variable_of(tensor).requires_grad;
    const std::string& name = variable_of(tensor).name;
    if (!name.empty() && ir_.named_values.emplace(name, value).second) ir_.values[value].name = name;
  }
  return value;
}

Tensor Recorder::tensor(ValueId value) const {
  const ValueInfo& info = ir_.values[value];
  if (info.constant.defined()) return info.constant;
  return make_traced(info.type.tensor, {id_, value});
}

Tensors Recorder::tensors(const ValueIds& values) const {
  Tensors all;
  for (const ValueId value : values) all.push_back(tensor(value));
  return all;
}

void Recorder::require_own(std::uint64_t recording) const {
  if (recording != id_)
    fail<RuntimeError>("a traced value is used outside the trace that made it; pass it as an argument");
}

Dim Recorder::fresh_symbol() { return make_symbol(fmt::format("_{}", ++ir_.fresh_symbols)); }

Type Recorder::join_types(const Type& a, const Type& b, std::string_view what) {
  if (a.is_function()) {
    std::set<std::int64_t> closures(a.closures.begin(), a.closures.end());
    closures.insert(b.closures.begin(), b.closures.end());
    return {{}, {closures.begin(), closures.end()}};
  }
  if (a.tensor.dtype != b.tensor.dtype) {
    fail<TypeError>("{} must agree in dtype, got {} and {}; cast one of them", what, a.tensor, b.tensor);
  }
  const Shape& other = b.tensor.shape;
  Shape shape = a.tensor.shape;
  if (!other.has_rank() || shape.size() != other.size()) shape = Shape::unranked();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != other[axis]) shape[axis] = fresh_symbol();
  }
  return {{a.tensor.dtype, shape}};
}

Tensors branch(const Tensor& selector, std::size_t count, const BranchArms& arms) {
  const auto run_arm = [&](std::size_t arm) { return in_scope_precision(arms(arm)).as<Tensors>(); };
  Recorder* recorder = Recorder::current();
  if (recorder == nullptr) return run_arm(chosen_block(selector.item<std::int64_t>(), count));
  const ValueId chosen = recorder->value_of(selector);
  std::vector<Block> blocks;
  for (std::size_t arm = 0; arm < count; ++arm)
    blocks.push_back(recorder->record_block({}, [&](const Tensors&) { return run_arm(arm); }));
  return recorder->add_branch(chosen, std::move(blocks));
}

Tensors measure(const Tensor& sizes) {
  if (sizes.dtype() != DType::int64 || std::cmp_greater(sizes.count(), 2 * max_rank))
    fail("expected at most {} sizes as int64, got {}", 2 * max_rank, sizes.type());
  Recorder* recorder = Recorder::current();
  if (recorder != nullptr && (sizes.is_traced() || is_variable(sizes))) return recorder->measure(sizes);
  Tensors markers;
  for (const std::int64_t size : sizes.to_vector<std::int64_t>()) {
    if (size < 0) fail("a size that is computed from data cannot be negative, got {}", size);
    markers.push_back(Tensor::empty({size, 0}, DType::boolean));
  }
  return markers;
}

Tensors loop(const LoopCondition& condition, const TensorsFunction& body, Tensors state) {
  if (Recorder* recorder = Recorder::current()) return recorder->loop(condition, body, state);
  while (true) {
    CancelScope::check();
    const Tensor proceed = condition(state);
    check_condition_type(proceed.type());
    if (!proceed.item<bool>()) return state;
    Tensors next = take_step(body, state);
    for (std::size_t i = 0; i < state.size(); ++i) {
      if (next[i].dtype() != state[i].dtype()) {
        fail<TypeError>("while_loop: state {} changes from {} to {}; cast it", i, state[i].type(),
                        next[i].type());
      }
    }
    state = std::move(next);
  }
}

}  // namespace engine::detail
