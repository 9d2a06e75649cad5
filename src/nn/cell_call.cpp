// What happens around a cell's `construct`: hooks, precision and custom gradients.
#include <algorithm>

#include "autodiff/custom_gradient.hpp"
#include "core/fail.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/precision.hpp"
#include "nn/cell_state.hpp"
#include "nn/running_cell.hpp"
#include "trace/function_access.hpp"
#include "trace/mode.hpp"

namespace engine {
namespace detail {
namespace {

/// What a hook gave in place of a list of `count` values, which may be the only one bare.
Values as_list(const Value& replacement, std::size_t count) {
  const bool is_bare =
      replacement.is_tensor() || replacement.is_function() || (count == 1 && replacement.items().size() != 1);
  return is_bare ? Values(1, replacement) : replacement.items();
}

}  // namespace

std::string number_text(long double number) { return fmt::to_string(number); }

void reject_argument_count(std::size_t count) {
  fail<TypeError>("the cell has no `construct` that takes {} tensors or tuples", count);
}

Value CellAccess::run_in_line(nn::Cell& cell, const Invocation& call, bool is_root) {
  return run_in_parallel(cell, call.inputs, is_root,
                         [&](const Values& inputs) { return run_with_hooks(cell, call, inputs); });
}

Value CellAccess::run_with_hooks(nn::Cell& cell, const Invocation& call, Values inputs) {
  using Kind = nn::Cell::HookKind;
  CellState& state = state_of(cell);
  require_children(state);
  if (mode().recorder != nullptr) Dependencies::note(state.revision);
  if (state.seeks_batch_norms_to_skip) skip_inner_batch_norms(cell, call);
  const std::vector<CellState::Hook> hooks = state.hooks;  // one may remove itself
  const std::string id = hooks.empty() ? std::string() : cell.id();

  for (const CellState::Hook& hook : hooks) {
    if (const auto replaced = hook.kind == Kind::before ? hook.function(id, inputs, {}) : std::nullopt)
      inputs = as_list(*replaced, inputs.size());
  }

  // Each layer wraps those before it.
  ValuesFunction body = [&](const Values& all) {
    const RunningCell running(cell);
    return call.construct(all);
  };
  if (cell.custom_gradient()) {
    const Function bprop = Function::variadic(
        [held = Held<nn::Cell>(cell)](const Values& all) { return held->custom_gradient()->invoke(all); });
    body = [inner = body, bprop](const Values& all) { return call_with_gradient(inner, all, bprop); };
  }
  if (state.compute_dtype) {
    body = [inner = body, dtype = *state.compute_dtype](const Values& all) {
      const PrecisionScope scope(Amp::O3, dtype);
      return inner(in_scope_precision(all).items());
    };
  }
  if (state.recomputes) body = [inner = body](const Values& all) { return call_recomputed(inner, all); };
  const auto backward = [hooks, id](const BackwardCall& at) {
    Values gradients = at.input_gradients;
    for (const CellState::Hook& hook : hooks) {
      if (const auto replaced =
              hook.kind == Kind::backward ? hook.function(id, at.output_gradient, gradients) : std::nullopt)
        gradients = as_list(*replaced, gradients.size());
    }
    return gradients;
  };
  const bool has_backward_hook = std::ranges::count(hooks, Kind::backward, &CellState::Hook::kind) > 0;
  Value output = has_backward_hook ? call_with_gradient_hook(body, inputs, backward) : body(inputs);

  for (const CellState::Hook& hook : hooks) {
    if (hook.kind == Kind::after) output = hook.function(id, inputs, output).value_or(output);
  }
  return output;
}

}  // namespace detail

namespace nn {

using namespace detail;

Value Cell::run_call(const Invocation& invocation, bool compiled) {
  Cell& callee = RunningCell::callee(*this);
  if (&callee == this) return run_own_call(invocation, compiled);
  if (!invocation.settings.empty())
    fail<TypeError>("a cell that replaced a member can be given only tensors");
  return callee.run_own_call(CellAccess::invocation(callee, invocation.inputs), compiled);
}

Value Cell::run_own_call(const Invocation& invocation, bool compiled) {
  const CellState& state = state_of(*this);
  if (is_transformed() || !(compiled || state.is_compiled)) {
    if (!state.declared_inputs.empty()) check_declared_inputs(state, invocation);
    return CellAccess::run_in_line(*this, invocation);
  }
  return run_compiled(*this, invocation);
}

Value Cell::invoke(const Values& inputs) { return run_call(CellAccess::invocation(*this, inputs), false); }

Cell::operator Function() & {
  return Function::variadic(
      [cell = Held<Cell>(*this)](const Values& inputs) { return cell->invoke(inputs); });
}

}  // namespace nn
}  // namespace engine
