#pragma once

#include <cstddef>
#include <memory>

#include "engine/graph/function.hpp"
#include "engine/runtime/compiled_graph.hpp"

namespace engine {

namespace detail {

/// A function and its compiled graphs, one per signature.
class TraceCache {
 public:
  TraceCache(Function function, const CompileOptions& options);

  Value call(const Values& arguments) const;
  std::size_t traces() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace detail

/// A function that runs as a compiled graph; `compile` makes one. It is traced once per combination of
/// argument dtypes and shapes, and their values never matter. Arguments and results are tensors, or tuples
/// and vectors of them. Threads may share it.
template <class Result>
class CompiledFunction {
 public:
  /// Checks the options. Nothing is traced until the first call.
  CompiledFunction(Function function, const CompileOptions& options) : cache_(std::move(function), options) {}

  /// Runs the graph for these arguments' dtypes and shapes, which is traced and compiled on first use.
  template <class... Arguments>
  Result operator()(const Arguments&... arguments) const {
    return cache_.call(Value::list(arguments...)).template as<Result>();
  }

  /// How often the function has been traced.
  std::size_t traces() const { return cache_.traces(); }

 private:
  detail::TraceCache cache_;
};

/// Makes a CompiledFunction of a C++ function or lambda, with the same result type.
template <Callable F>
auto compile(F function, const CompileOptions& options = {}) {
  return CompiledFunction<typename detail::SignatureOf<F>::Result>(std::move(function), options);
}

/// Makes a CompiledFunction of a Function, such as `grad` returns. Its calls return a Value.
inline CompiledFunction<Value> compile(const Function& function, const CompileOptions& options = {}) {
  return {function, options};
}

}  // namespace engine
