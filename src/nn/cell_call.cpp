// What happens around a cell's `construct`: hooks, precision, custom gradients, and the compiled graphs.
#include <algorithm>

#include "autodiff/custom_gradient.hpp"
#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/precision.hpp"
#include "kernel/selection.hpp"
#include "nn/cell_state.hpp"
#include "nn/running_cell.hpp"
#include "trace/function_access.hpp"
#include "trace/mode.hpp"

namespace engine {
namespace detail {
namespace {

constexpr std::size_t max_graphs = 32;

/// What a hook gave in place of a list of `count` values, which may be the only one bare.
Values as_list(const Value& replacement, std::size_t count) {
  const bool is_bare =
      replacement.is_tensor() || replacement.is_function() || (count == 1 && replacement.items().size() != 1);
  return is_bare ? Values(1, replacement) : replacement.items();
}

/// An optional argument that was left out is no input.
Tensors defined_tensors(const Values& inputs) {
  Tensors tensors = tensors_in(inputs);
  std::erase_if(tensors, std::not_fn(&Tensor::defined));
  return tensors;
}

CompileOptions options_of(const CellState& state) {
  const nn::JitConfig jit = state.jit.value_or(nn::JitConfig());
  return {.threads = jit.threads,
          .backend = jit.backend,
          .optimize = jit.level >= nn::JitLevel::O1,
          .fuse = jit.level >= nn::JitLevel::O2,
          .allow_tf32 = jit.allow_tf32,
          .check_finite = jit.check_finite};
}

std::vector<std::uint64_t> describe_tree(nn::Cell& root) {
  std::vector<std::uint64_t> tree;
  root.apply([&](const nn::Cell& cell) {
    const CellState& state = CellAccess::state(cell);
    tree.insert(tree.end(), {state.number, state.revision, state.training});
    for (const auto& [member, parameter] : state.parameters)
      tree.insert(tree.end(),
                  {parameter.requires_grad(), reinterpret_cast<std::uintptr_t>(parameter.device().driver())});
  });
  return tree;
}

std::shared_ptr<const CellGraphs::Entry> graph_for(nn::Cell& cell, const Invocation& call,
                                                   const TensorTypes& types) {
  CellState& state = CellAccess::state(cell);
  CellGraphs& graphs = state.graphs;
  const std::scoped_lock lock(graphs.mutex);
  const auto current_tree = [&]() -> const std::vector<std::uint64_t>& {
    const std::uint64_t now = edits();
    if (graphs.tree_edits != now) graphs.tree = describe_tree(cell);
    graphs.tree_edits = now;
    return graphs.tree;
  };
  const Flattened inputs = flatten(call.inputs);
  CellGraphs::Key key{{}, call.settings, inputs.structure, types};
  for (const Value& leaf : inputs.leaves) key.structure += leaf.tensor().defined() ? '+' : '-';
  key.tree = current_tree();
  const auto found = std::ranges::find_if(graphs.entries, [&](const auto& entry) {
    return entry->key == key && entry->dependencies.are_unchanged();
  });
  if (found != graphs.entries.end()) {
    graphs.entries.splice(graphs.entries.begin(), graphs.entries, found);
    return graphs.entries.front();
  }

  uniquely_named(cell.get_parameters());

  std::string result_structure;
  std::optional<CompiledGraph> graph;
  const Dependencies read = Dependencies::of([&] {
    graph = compile(trace_call(cell, call, types, &result_structure), options_of(state));
    cell.init_parameters_data();  // only now, so that no rank fills what it does not keep
  });
  key.tree = current_tree();  // a first call may settle something, as "less_bn" does
  graphs.entries.push_front(std::make_shared<const CellGraphs::Entry>(
      CellGraphs::Entry{std::move(key), result_structure, *graph, read}));
  if (graphs.entries.size() > max_graphs) graphs.entries.pop_back();
  ++graphs.compilations;
  return graphs.entries.front();
}

}  // namespace

std::string number_text(long double number) { return fmt::to_string(number); }

void reject_argument_count(std::size_t count) {
  fail<TypeError>("the cell has no `construct` that takes {} tensors or tuples", count);
}

Graph trace_call(nn::Cell& cell, const Invocation& call, const TensorTypes& types,
                 std::string* result_structure) {
  const Strings& names = CellAccess::state(cell).input_names;
  std::vector<Port> ports;
  for (const TensorType& type : types) {
    const std::size_t i = ports.size();
    ports.push_back({i < names.size()    ? names[i]
                     : types.size() == 1 ? "input"
                                         : fmt::format("input{}", i),
                     type});
  }
  const auto flat = [&](const Values& tensors) {
    auto next = tensors.begin();
    Invocation traced = call;
    traced.inputs = map_tensors(call.inputs, [&](const Tensor&) { return next++->tensor(); }).items();
    Value result = CellAccess::run_in_line(cell, traced, true);
    if (result_structure != nullptr) *result_structure = flatten_value(result).structure;
    return result;
  };
  return trace(Function::variadic(flat), ports);
}

Value CellAccess::run_in_line(nn::Cell& cell, const Invocation& call, bool is_root) {
  return run_in_parallel(cell, call.inputs, is_root,
                         [&](const Values& inputs) { return run_with_hooks(cell, call, inputs); });
}

Value CellAccess::run_with_hooks(nn::Cell& cell, const Invocation& call, Values inputs) {
  using Kind = nn::Cell::HookKind;
  CellState& state = CellAccess::state(cell);
  require_children(state);
  if (mode().recorder != nullptr) {
    Dependencies::note([weak = std::weak_ptr(cell.state_)]() -> std::optional<std::uint64_t> {
      const std::shared_ptr<const CellState> now = weak.lock();
      return now ? std::optional(2 * now->revision + (now->training ? 1 : 0)) : std::nullopt;
    });
  }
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

void inherit_jit_config(nn::Cell& wrapper, const nn::Cell& wrapped) {
  CellAccess::state(wrapper).jit = CellAccess::state(wrapped).jit;
  CellAccess::state(wrapper).is_wrapper = true;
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
  const CellState& state = CellAccess::state(*this);
  if (is_transformed() || !(compiled || state.is_compiled)) {
    if (!state.declared_inputs.empty()) check_declared_inputs(state, invocation);
    return CellAccess::run_in_line(*this, invocation);
  }
  const auto entry = graph_for(*this, invocation, check_declared_inputs(state, invocation));
  const Tensors results = entry->graph.run(defined_tensors(invocation.inputs));
  return unflatten({{results.begin(), results.end()}, entry->result_structure})[0];
}

CompiledGraph Cell::compiled_graph(const Invocation& invocation) {
  return graph_for(*this, invocation, check_declared_inputs(CellAccess::state(*this), invocation))->graph;
}

Value Cell::invoke(const Values& inputs) { return run_call(CellAccess::invocation(*this, inputs), false); }

Cell::operator Function() & {
  return Function::variadic(
      [cell = Held<Cell>(*this)](const Values& inputs) { return cell->invoke(inputs); });
}

bool Cell::set_jit_config(const JitConfig& config) {
  if (config.level > JitLevel::O3) fail("set_jit_config: the level must be O0 to O3");
  resolve({config.threads, config.backend});
  CellState& state = CellAccess::state(*this);
  if (state.jit) return false;
  state.jit = config;
  state.edit();
  return true;
}

Cell& Cell::set_compiled(bool compiled) {
  CellAccess::state(*this).is_compiled = compiled;
  return *this;
}

std::size_t Cell::compilations() const {
  CellGraphs& graphs = CellAccess::state(*this).graphs;
  const std::scoped_lock lock(graphs.mutex);
  return graphs.compilations;
}

}  // namespace nn
}  // namespace engine
