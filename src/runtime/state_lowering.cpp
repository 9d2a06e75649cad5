#include "core/fail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/gradients.hpp"
#include "passes/rewriter.hpp"
#include "runtime/session_state.hpp"

namespace engine::detail {
namespace {

/// Takes the named value out of the graph's inputs or outputs.
ValueId take_port(Strings& names, ValueIds& values, const std::string& name, std::string_view kind) {
  const auto at = std::ranges::find(names, name) - names.begin();
  if (at == std::ssize(names))
    fail<KeyError>("state: the graph has no {} '{}', or it is named twice", kind, name);
  const ValueId value = values[at];
  names.erase(names.begin() + at);
  values.erase(values.begin() + at);
  return value;
}

std::optional<std::size_t> growing_axis(const State& state, const TensorType& from, const TensorType& to) {
  if (from == to && from.shape.has_rank()) {
    if (state.max_length != 0) fail("state '{}': it does not grow, so it takes no max_length", state.input);
    return std::nullopt;
  }
  const std::size_t axis = std::ranges::mismatch(from.shape, to.shape).in1 - from.shape.begin();
  TensorType grown = from;
  if (axis < std::min(from.shape.size(), to.shape.size()) && !from.shape[axis].symbol().empty())
    grown.shape[axis] = to.shape[axis];
  if (grown != to || !from.shape.has_rank())
    fail("state '{}': the output '{}' must be {}, or differ along one symbolic axis; got {}", state.input,
         state.output, from, to);
  if (state.max_length <= 0)
    fail("state '{}': it grows from {} to {}, so it needs a max_length", state.input, from, to);
  return axis;
}

/// A concatenation that gives a state's next value.
struct Append {
  ValueId buffer;
  ValueId old_buffer;
  ValueId old_value;
  std::size_t axis;
};

/// Writes the new rows into the buffer, and gives the part of it that is filled.
bool append_in_place(Rewriter& rewriter, const Node& concat, const Append& append, Node& assignment) {
  const bool keeps_old = concat.inputs.size() > 1 && concat.inputs[0] == append.old_value;
  const auto axis = static_cast<std::int64_t>(append.axis);
  const Tensor rows = engine::concat(
      rewriter.tensors({concat.inputs.begin() + (keeps_old ? 1 : 0), concat.inputs.end()}), axis);
  const Dim start = keeps_old ? rewriter.ir().type(append.old_value).shape[axis] : 0;
  const Tensor buffer =
      scatter_along(rewriter.tensor(append.old_buffer), arange(rows.dim(axis)) + sizes_as_tensor({start}),
                    rows, append.axis, Scatter::replace);
  assignment.inputs = {append.buffer, rewriter.value_of(buffer)};
  return rewriter.replace(concat, apply_one(builtin(op::prefix), {buffer},
                                            {attr::shape(rewriter.ir().type(concat.outputs[0]).shape)}));
}

}  // namespace

StateLayout move_into_state(Ir& ir, const std::vector<State>& states) {
  StateLayout layout;
  std::vector<Node>& nodes = ir.main.nodes;
  // An input is overwritten last, since a state's next value may be that input.
  std::vector<Node> overwrites;
  for (; !nodes.empty() && nodes.back().is(op::assign) && !ir.values[nodes.back().inputs[0]].is_variable();
       nodes.pop_back())
    overwrites.push_back(nodes.back());
  std::vector<Node> reads;
  std::map<ValueId, Append> appends;    // by the concatenation's result
  std::map<ValueId, Node> assignments;  // by buffer
  ValueIds buffers;
  for (const State& state : states) {
    const ValueId input = take_port(ir.input_names, ir.main.parameters, state.input, "input");
    ValueId output = take_port(ir.output_names, ir.main.results, state.output, "output");
    const TensorType type = ir.type(input);
    StateSlot& slot =
        layout.slots.emplace_back(StateSlot{{state.input, type}, growing_axis(state, type, ir.type(output))});
    if (slot.axis) slot.buffer.type.shape[*slot.axis] = state.max_length;
    const ValueId buffer = buffers.emplace_back(ir.add_value({.type = {slot.buffer.type}, .is_state = true}));
    const ValueId old_buffer = slot.axis ? ir.add_value({{slot.buffer.type}}) : input;
    reads.push_back({&builtin(op::read), {buffer}, {old_buffer}});
    if (slot.axis) {
      const std::string symbol(type.shape[*slot.axis].symbol());
      slot.symbol = std::ranges::find(layout.symbols, symbol) - layout.symbols.begin();
      if (slot.symbol == layout.symbols.size()) layout.symbols.push_back(symbol);
      slot.next_length = ir.type(output).shape[*slot.axis];
      reads.push_back({&builtin(op::prefix), {old_buffer}, {input}, {attr::shape(type.shape)}});

      const auto producer = std::ranges::find(nodes, ValueIds{output}, &Node::outputs);
      if (producer == nodes.end() || !producer->is(op::concat) || appends.contains(output) ||
          type.shape.axis(producer->attributes.get(attr::axis)) != *slot.axis) {
        const ValueId whole = std::exchange(output, ir.add_value({ir.values[output].type}));
        nodes.push_back(
            {&builtin(op::concat), {whole}, {output}, {attr::axis(static_cast<std::int64_t>(*slot.axis))}});
      }
      appends[output] = {buffer, old_buffer, input, *slot.axis};
    }
    assignments[buffer] = {&builtin(op::assign), {buffer, output}};
  }
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    ir.main.parameters.push_back(buffers[i]);
    ir.input_names.push_back(states[i].input);
    nodes.push_back(assignments[buffers[i]]);
  }
  nodes.insert(nodes.begin(), reads.begin(), reads.end());
  nodes.insert(nodes.end(), overwrites.rbegin(), overwrites.rend());

  rewrite(ir, {[&](Rewriter& rewriter, Node& node) {
            if (node.is(op::assign) && assignments.contains(node.inputs[0]))
              node = assignments[node.inputs[0]];
            const auto append = node.is(op::concat) ? appends.find(node.outputs[0]) : appends.end();
            return append != appends.end() &&
                   append_in_place(rewriter, node, append->second, assignments[append->second.buffer]);
          }});
  return layout;
}

}  // namespace engine::detail
