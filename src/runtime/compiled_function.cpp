#include "engine/runtime/compiled_function.hpp"

#include <list>
#include <mutex>

#include "core/fail.hpp"
#include "kernel/selection.hpp"
#include "trace/dependencies.hpp"
#include "trace/function_access.hpp"
#include "trace/recorder.hpp"

namespace engine::detail {

struct TraceCache::State {
  struct Entry {
    std::string argument_structure;
    TensorTypes argument_types;
    std::string result_structure;
    CompiledGraph graph;
    Dependencies dependencies;
  };

  std::shared_ptr<const Entry> entry_for(const std::string& structure, const TensorTypes& types) {
    const std::scoped_lock lock(mutex);
    const auto found = std::ranges::find_if(entries, [&](const auto& entry) {
      return entry->argument_structure == structure && entry->argument_types == types &&
             entry->dependencies.are_unchanged();
    });
    if (found != entries.end()) {
      entries.splice(entries.begin(), entries, found);
      return entries.front();
    }

    std::vector<Port> ports;
    for (const TensorType& type : types) ports.push_back({fmt::format("input{}", ports.size()), type});
    std::string result_structure;
    const Function flat = Function::variadic([&](const Values& leaves) {
      Value result = host_code(function)(unflatten({leaves, structure}));
      result_structure = flatten_value(result).structure;
      return result;
    });
    std::optional<CompiledGraph> graph;
    const Dependencies read = Dependencies::of([&] { graph = compile(trace(flat, ports), options); });
    entries.push_front(
        std::make_shared<const Entry>(Entry{structure, types, result_structure, *graph, read}));
    if (entries.size() > options.max_plans) entries.pop_back();
    ++traces;
    return entries.front();
  }

  Function function;
  CompileOptions options;
  std::mutex mutex{};
  std::list<std::shared_ptr<const Entry>> entries{};  // the most recently used first
  std::size_t traces = 0;
};

TraceCache::TraceCache(Function function, const CompileOptions& options)
    : state_(new State{std::move(function), options}) {
  resolve({options.threads, options.backend});  // reports bad options now, not at the first call
}

Value TraceCache::call(const Values& arguments) const {
  if (is_transformed()) return host_code(state_->function)(arguments);
  const Flattened flattened = flatten(arguments);
  const auto tensors = Value(flattened.leaves).as<Tensors>();
  const auto entry = state_->entry_for(flattened.structure, types_of(tensors));
  const Tensors results = entry->graph.run(tensors);
  return unflatten({{results.begin(), results.end()}, entry->result_structure})[0];
}

std::size_t TraceCache::traces() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->traces;
}

}  // namespace engine::detail
