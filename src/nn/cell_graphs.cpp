// Compiling a cell, and the graphs that it keeps.
#include "core/fail.hpp"
#include "core/variable.hpp"
#include "kernel/selection.hpp"
#include "nn/cell_state.hpp"
#include "trace/function_access.hpp"

namespace engine {
namespace detail {
namespace {

/// An optional argument that was left out is no input.
Tensors defined_tensors(const Values& inputs) {
  Tensors tensors = tensors_in(inputs);
  std::erase_if(tensors, std::not_fn(&Tensor::defined));
  return tensors;
}

CompileOptions options_of(const CellState& state) {
  const nn::JitConfig jit = state.jit.value_or(nn::JitConfig());
  return execution_options(
      jit, CompileOptions{.optimize = jit.level >= nn::JitLevel::O1, .fuse = jit.level >= nn::JitLevel::O2});
}

/// The graph depends on all of the tree, whether a part of it ran or not.
void note_tree(const nn::Cell& root) {
  for_each_state(root, [](const CellState& state) {
    Dependencies::note(state.revision, true);
    for (const auto& [member, parameter] : state.parameters)
      Dependencies::note(variable_of(parameter).revision);
  });
}

std::shared_ptr<const CellGraphs::Entry> graph_for(nn::Cell& cell, const Invocation& call) {
  CellState& state = state_of(cell);
  const Flattened inputs = flatten(call.inputs);
  CellGraphs::Key key{call.settings, inputs.structure, check_declared_inputs(state, call)};
  for (const Value& leaf : inputs.leaves) key.structure += leaf.tensor().defined() ? '+' : '-';

  const auto matches = [&](const auto& entry) {
    return entry->key == key && entry->dependencies.are_unchanged();
  };
  const std::scoped_lock lock(state.graphs.mutex);
  return state.graphs.entries.get(matches, [&] {
    uniquely_named(cell.get_parameters());
    std::string result_structure;
    std::optional<CompiledGraph> graph;
    const Dependencies read = Dependencies::of([&] {
      graph = compile(trace_call(cell, call, key.types, &result_structure), options_of(state));
      cell.init_parameters_data();  // only now, so that no rank fills what it does not keep
      note_tree(cell);
    });
    ++state.graphs.compilations;
    return std::make_shared<const CellGraphs::Entry>(CellGraphs::Entry{key, result_structure, *graph, read});
  });
}

}  // namespace

Graph trace_call(nn::Cell& cell, const Invocation& call, const TensorTypes& types,
                 std::string* result_structure) {
  const Strings& names = state_of(cell).input_names;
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

Value run_compiled(nn::Cell& cell, const Invocation& call) {
  const auto entry = graph_for(cell, call);
  const Tensors results = entry->graph.run(defined_tensors(call.inputs));
  return unflatten({{results.begin(), results.end()}, entry->result_structure})[0];
}

void inherit_jit_config(nn::Cell& wrapper, const nn::Cell& wrapped) {
  state_of(wrapper).jit = state_of(wrapped).jit;
  state_of(wrapper).is_wrapper = true;
}

}  // namespace detail

namespace nn {

using namespace detail;

CompiledGraph Cell::compiled_graph(const Invocation& invocation) {
  return graph_for(*this, invocation)->graph;
}

bool Cell::set_jit_config(const JitConfig& config) {
  if (config.level > JitLevel::O3) fail("set_jit_config: the level must be O0 to O3");
  resolve(execution_options(config));
  CellState& state = state_of(*this);
  if (state.jit) return false;
  state.jit = config;
  state.edit();
  return true;
}

Cell& Cell::set_compiled(bool compiled) {
  state_of(*this).is_compiled = compiled;
  return *this;
}

std::size_t Cell::compilations() const {
  CellGraphs& graphs = state_of(*this).graphs;
  const std::scoped_lock lock(graphs.mutex);
  return graphs.compilations;
}

}  // namespace nn
}  // namespace engine
