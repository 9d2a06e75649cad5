#include "engine/runtime/compiled_function.hpp"

#include <mutex>

#include "core/fail.hpp"
#include "core/lru_cache.hpp"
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
    const auto matches = [&](const auto& entry) {
      return entry->argument_structure == structure && entry->argument_types == types &&
             entry->dependencies.are_unchanged();
    };
    return entries.get(matches, [&] { return trace_for(structure, types); });
  }

  std::shared_ptr<const Entry> trace_for(const std::string& structure, const TensorTypes& types) {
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
    ++traces;
    return std::make_shared<const Entry>(Entry{structure, types, result_structure, *graph, read});
  }

  Function function;
  CompileOptions options;
  std::mutex mutex{};
  LruCache<std::shared_ptr<const Entry>> entries{options.max_plans};
  std::size_t traces = 0;
};

TraceCache::TraceCache(Function function, const CompileOptions& options)
    : state_(new State{std::move(function), options}) {
  resolve(execution_options(options));  // reports bad options now, not at the first call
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
