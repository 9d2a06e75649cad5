#pragma once

#include <string>

#include "engine/core/dtype.hpp"

// ExecutionOptions, CompileOptions and JitConfig get their common members from these two. A base class would
// not do, since a designated initialiser cannot name its members.

/// Declares `threads` and `backend` in ExecutionOptions, CompileOptions and JitConfig. Not for programs.
#define ENGINE_RESOURCE_OPTIONS                                                                           \
  /** How many threads to use; 0 means every CPU that the process may use. */                             \
  int threads = 0;                                                                                        \
  /** Use only this backend, and reference kernels for what it declines. "reference" uses no backend, and \
      the empty name every linked one. */                                                                 \
  std::string backend{};

/// Declares the numeric options of ExecutionOptions, CompileOptions and JitConfig. Not for programs.
#define ENGINE_NUMERIC_OPTIONS                                                                            \
  /** Lets a GPU round the factors of float32 products and convolutions to 10 bits of mantissa. */        \
  bool allow_tf32 = false;                                                                                \
  /** The first operator that gives NaN, or infinity from finite inputs, throws a RuntimeError that names \
      it. This is slow, and graphs are not optimised. */                                                  \
  bool check_finite = false;                                                                              \
  /** With DType::bfloat16, float32 products and convolutions may round their inputs to that. They do so  \
      only on a CPU on which it is faster. */                                                             \
  DType precision = DType::float32;

namespace engine {

/// How eager operators run; see EagerScope.
struct ExecutionOptions {
  ENGINE_RESOURCE_OPTIONS
  ENGINE_NUMERIC_OPTIONS
};

/// `rest` with the `threads`, `backend`, `allow_tf32`, `check_finite` and `precision` of `from`. Each may be
/// an ExecutionOptions, a CompileOptions or a JitConfig.
template <class To = ExecutionOptions, class From>
To execution_options(const From& from, To rest = {}) {
  rest.threads = from.threads;
  rest.backend = from.backend;
  rest.allow_tf32 = from.allow_tf32;
  rest.check_finite = from.check_finite;
  rest.precision = from.precision;
  return rest;
}

/// Sets how this thread runs eager operators, until the scope ends.
class EagerScope {
 public:
  /// Replaces the options of any outer scope, as in `EagerScope scope({.threads = 1});`.
  explicit EagerScope(const ExecutionOptions& options);
  EagerScope(const EagerScope&) = delete;
  EagerScope& operator=(const EagerScope&) = delete;
  ~EagerScope();

 private:
  ExecutionOptions options_;
  const ExecutionOptions* outer_;
};

}  // namespace engine
