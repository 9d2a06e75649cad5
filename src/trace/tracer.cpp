#include "trace/tracer.hpp"

#include <set>

#include "core/fail.hpp"
#include "core/scope_exit.hpp"

#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "engine/graph/control.hpp"
#include "ir/control_ops.hpp"
#include "trace/tape.hpp"

namespace engine::detail {
namespace {

std::string type_key(const Type& type) { return fmt::format("{}{}", type.tensor, type.closures); }

Ints sorted_union(const Ints& a, const Ints& b) {
  std::set<std::int64_t> all(a.begin(), a.end());
  all.insert(b.begin(), b.end());
  return {all.begin(), all.end()};
}

std::vector<Type> leaf_types(const Ir& ir, const ValueIds& values) {
  std::vector<Type> types;
  for (const ValueId value : values) types.push_back(ir.values[value].type);
  return types;
}

/// Every symbol must be readable from some input's shape.
void check_input_symbols(const Ir& ir) {
  std::set<std::string> unbound;
  for (const ValueId input : ir.main.parameters) {
    for (const Dim& dim : ir.type(input).shape) dim.collect_symbols(unbound);
  }
  for (const ValueId input : ir.main.parameters) {
    for (const Dim& dim : ir.type(input).shape) unbound.erase(std::string(dim.symbol()));
  }
  if (!unbound.empty()) fail("the symbol '{}' must be the whole size of some input's axis", *unbound.begin());
}

}  // namespace

Tracer::Tracer(Constants constants) : Recorder(graph_), constants_(constants), open_{{{}, 0}} {}

Tracer* Tracer::current() { return dynamic_cast<Tracer*>(Recorder::current()); }

Tensor Tracer::input(const std::string& input_name, TensorType type) {
  if (open_.size() > 1) fail("the input '{}' is declared inside a function", input_name);
  for (Dim& dim : type.shape) {
    std::set<std::string> symbols;
    dim.collect_symbols(symbols);
    if (std::ranges::any_of(symbols, [](const std::string& symbol) { return symbol[0] == '_'; })) {
      fail("input '{}': symbols that start with '_' are reserved, got {}", input_name, dim);
    }
    if (dim == -1) dim = fresh_symbol();
  }
  with_context([&] { validate(type); }, [&] { return fmt::format("input '{}'", input_name); });
  const ValueId value = graph_.add_value({{type}});
  name(input_name, tensor(value));
  open_[0].block.parameters.push_back(value);
  graph_.input_names.push_back(input_name);
  return inputs_.emplace_back(tensor(value));
}

void Tracer::name(const std::string& value_name, const Tensor& named) {
  // A function's body is traced for each call, so the names in it need not be unique.
  if (open_.size() == 1 || !named.is_traced() || value_name.empty()) alias(value_name, named);
  label(value_name, named);
}

void Tracer::label(const std::string& value_name, const Tensor& named) {
  std::string& shown = graph_.values[id_of(named)].name;
  if (shown.empty()) shown = value_name;
}

void Tracer::alias(const std::string& value_name, const Tensor& named) {
  const ValueId value = id_of(named);
  if (value_name.empty()) fail("a name cannot be empty");
  if (graph_.named_values.try_emplace(value_name, value).first->second != value) {
    fail("the name '{}' is given to two values", value_name);
  }
}

void Tracer::output(const std::string& output_name, const Tensor& result) {
  if (open_.size() > 1) fail("the output '{}' is declared inside a function", output_name);
  if (output_name.empty()) fail("a name cannot be empty");
  if (!output_names_.insert(output_name).second) fail("two outputs are named '{}'", output_name);
  open_[0].block.results.push_back(value_of(result));
  graph_.output_names.push_back(output_name);
}

Ir Tracer::finish() {
  if (open_.size() > 1) fail("a graph cannot be finished inside one of its functions");
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const ValueId original = open_[0].block.parameters[i];
    if (value_of(inputs_[i]) != original)
      record(builtin(op::assign), Tensors{tensor(original), inputs_[i]}, {});
  }
  graph_.main = std::move(open_[0].block);
  check_input_symbols(graph_);
  for (const ValueInfo& value : graph_.values) {
    if (constants_ != Constants::borrowed && value.constant.defined() && !is_variable(value.constant) &&
        !is_differentiated(value.constant))
      as_constant(value.constant);
  }
  return std::move(graph_);
}

Function Tracer::choose(const Op& op, const Tensor& selector, const std::vector<Function>& functions) {
  Node node{&op, {value_of(selector)}};
  std::set<std::int64_t> closures;
  for (const Function& function : functions) {
    const Ints& possible = graph_.values[node.inputs.emplace_back(leaf_value(function))].type.closures;
    closures.insert(possible.begin(), possible.end());
  }
  const ValueId chosen = graph_.add_value({{{}, {closures.begin(), closures.end()}}});
  node.outputs = {chosen};
  append(std::move(node));
  return leaf(chosen);
}

Function Tracer::partial(const Function& function, const Values& arguments) {
  const Flattened flattened = flatten(arguments);
  const ValueId callee = leaf_value(function);
  Node node{&builtin(op::partial), leaf_values(flattened.leaves)};
  const std::vector<Type> types = leaf_types(graph_, node.inputs);
  node.inputs.insert(node.inputs.begin(), callee);
  for (const Value& bound : flattened.leaves) mark_aliased(bound);

  Ints closures;
  for (const std::int64_t id : graph_.values[callee].type.closures) {
    Closure closure = graph_.closures[id];
    closure.structure += flattened.structure;
    closure.bound.insert(closure.bound.end(), types.begin(), types.end());
    closures.push_back(intern(std::move(closure)));
  }
  const ValueId bound = graph_.add_value({{{}, sorted_union(closures, {})}});
  node.outputs = {bound};
  node.attributes.set(attr::closures, closures);
  append(std::move(node));
  return leaf(bound);
}

Value Tracer::call(const Function& function, const Values& arguments) {
  const Flattened flattened = flatten(arguments);
  const ValueId callee = leaf_value(function);
  Node node{&builtin(op::call), leaf_values(flattened.leaves)};
  const std::vector<Type> argument_types = leaf_types(graph_, node.inputs);
  node.inputs.insert(node.inputs.begin(), callee);

  Ints bodies;
  std::vector<Type> result_types;
  std::vector<bool> passed_through;
  Flattened results;
  for (const std::int64_t id : graph_.values[callee].type.closures) {
    Closure closure = graph_.closures[id];
    closure.bound.insert(closure.bound.end(), argument_types.begin(), argument_types.end());
    TracedBlock traced = trace_block(closure.bound, closure.structure + flattened.structure,
                                     host_code(functions_[closure.function]));
    const std::vector<Type> types = leaf_types(graph_, traced.block.results);
    if (bodies.empty()) {
      result_types = types;
      results = traced.results;
    } else if (traced.results.structure != results.structure) {
      fail<TypeError>(
          "the branches of a switch must return the same structure, but one returns {} and another {}",
          describe_structure(results.structure), describe_structure(traced.results.structure));
    }
    passed_through.resize(types.size());
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (traced.passes_through[i]) passed_through[i] = true;
      result_types[i] =
          join_types(result_types[i], types[i], fmt::format("result {} of a switch's branches", i));
    }
    bodies.push_back(std::ssize(graph_.bodies));
    graph_.bodies.push_back({closure.function, std::move(traced.block)});
  }

  for (std::size_t i = 0; i < result_types.size(); ++i) {
    results.leaves[i] = leaf(node.outputs.emplace_back(graph_.add_value({result_types[i]})));
    if (passed_through[i]) mark_aliased(results.leaves[i]);
  }
  if (std::ranges::count(passed_through, true) > 0) {
    for (const Value& argument : flattened.leaves) mark_aliased(argument);
  }
  node.attributes.set(attr::bodies, bodies);
  append(std::move(node));
  return unflatten(results)[0];
}

Tensors Tracer::while_loop(const Function& condition, const Function& body, const Tensors& initial) {
  const auto step = [&, known_bodies = graph_.bodies.size()](const Tensors& state) {
    graph_.bodies.resize(known_bodies);  // drops those traced for sizes that have widened since
    return next_state(call(body, {state.begin(), state.end()}), state.size());
  };
  Tensors last = loop(
      [&](const Tensors& state) {
        return call(condition, {state.begin(), state.end()}).tensor();
      },
      step, initial);
  for (std::size_t i = 0; i < last.size(); ++i) share_storage(last[i], initial[i]);  // no step may run
  return last;
}

void Tracer::overwrite(const Tensor& target, const Tensor& value) {
  if (!owns(target)) {
    fail<RuntimeError>(
        "a traced function can change in place only the graph's inputs and tensors that it computed itself, "
        "and "
        "only while they have no views; use the operator that returns a new tensor");
  }
  rebind(target, value);
}

void Tracer::rebind(const Tensor& target, const Tensor& value) {
  const OpenBlock& open = open_.back();
  if (value_of(target) + open.block.parameters.size() < open.first_value)
    fail<RuntimeError>("a function cannot change in place a tensor that it captured; pass it as an argument");
  retarget(target, value.type(), value_of(value));
}

bool Tracer::owns(const Tensor& candidate) {
  return candidate.is_traced() && value_of(candidate) >= open_.back().first_value &&
         storage_of(candidate).use_count() == 1;
}

void Tracer::mark_aliased(const Value& value) {
  if (value.is_tensor()) aliases_.push_back(storage_of(value.tensor()));
}

ValueId Tracer::leaf_value(const Value& value) {
  if (value.is_tensor()) return value_of(value.tensor());
  const FunctionImpl& impl = FunctionAccess::impl(value.function());
  if (!impl.body) {
    require_own(impl.recording);
    return impl.value;
  }
  if (const auto known = literals_.find(&impl); known != literals_.end()) return known->second;
  const std::int64_t function = std::ssize(functions_);
  functions_.push_back(value.function());
  graph_.function_names.push_back(impl.name.empty() ? fmt::format("f{}", function) : impl.name);
  return literals_[&impl] =
             graph_.add_value({.type = {{}, {intern({function})}}, .is_function_literal = true});
}

ValueIds Tracer::leaf_values(const Values& leaves) {
  ValueIds values;
  for (const Value& item : leaves) values.push_back(leaf_value(item));
  return values;
}

Value Tracer::leaf(ValueId value) const {
  if (!graph_.values[value].type.is_function()) return tensor(value);
  return FunctionAccess::make({.recording = id(), .value = value});
}

std::int64_t Tracer::intern(Closure closure) {
  const std::string key =
      fmt::format("{} {} {}", closure.function, closure.structure, join(closure.bound, type_key));
  const auto [entry, added] = closure_ids_.try_emplace(key, std::ssize(graph_.closures));
  if (added) graph_.closures.push_back(std::move(closure));
  return entry->second;
}

void Tracer::append(Node node) {
  node.origin = current_origin();
  open_.back().block.nodes.push_back(std::move(node));
}

bool Tracer::is_differentiated(const Tensor& tensor) const {
  for (const ActiveTape* active = outer_tapes_; active != nullptr; active = active->outer) {
    if (active->tape->find(tensor)) return true;
  }
  return false;
}

bool Tracer::needs_copy(const Tensor& tensor) const {
  const bool may_change = constants_ == Constants::copied && !is_constant(tensor);
  // One that is being differentiated keeps its identity, by which a run sees that its gradient would be lost.
  return Recorder::needs_copy(tensor) || (may_change && !is_differentiated(tensor));
}

void Tracer::open_block(const ValueIds& parameters) {
  if (open_.size() > max_nesting) {
    fail("calls nest deeper than {}; a function that calls itself must be written as a while_loop",
         max_nesting);
  }
  open_.push_back({{parameters, {}, {}}, static_cast<ValueId>(graph_.values.size())});
}

Block Tracer::close_block() {
  const ScopeExit close([this] { open_.pop_back(); });
  return std::move(open_.back().block);
}

Tracer::TracedBlock Tracer::trace_block(const std::vector<Type>& parameters, const std::string& structure,
                                        const std::function<Value(const Values&)>& body) {
  if (graph_.bodies.size() >= max_traced_calls)
    fail("the graph has more than {} calls, with every call inlined", max_traced_calls);
  Flattened arguments{{}, structure};
  ValueIds ids;
  for (const Type& type : parameters)
    arguments.leaves.push_back(leaf(ids.emplace_back(graph_.add_value({type}))));

  open_block(ids);
  const ScopeExit close([this] { open_.pop_back(); });
  const Flattened results = flatten_value(in_scope_precision(body(unflatten(arguments))));
  open_.back().block.results = leaf_values(results.leaves);
  std::vector<bool> passes_through;
  for (const Value& result : results.leaves)
    passes_through.push_back(result.is_tensor() && !owns(result.tensor()));
  return {std::move(open_.back().block), results, passes_through};
}

Tensors next_state(const Value& returned, std::size_t count) {
  Tensors state = returned.is_tensor() ? Tensors{returned.tensor()} : returned.as<Tensors>();
  if (state.size() != count) {
    fail<TypeError>("while_loop: the body returns {} tensors for a state of {}", state.size(), count);
  }
  return state;
}

}  // namespace engine::detail
