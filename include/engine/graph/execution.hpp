#pragma once

#include <string>

namespace engine {

struct ExecutionOptions {
  /// 0 means every CPU that the process may use.
  int threads = 0;
  /// Use only this backend, and reference kernels for what it declines; "reference" uses no backend.
  /// Empty means every linked one.
  std::string backend{};
  /// Lets a GPU round the factors of float32 products and convolutions to 10 bits of mantissa.
  bool allow_tf32 = false;
  /// The first operator that gives NaN, or infinity from finite inputs, throws a RuntimeError that names it.
  /// It is slow.
  bool check_finite = false;
};

/// Sets how this thread runs eager operators, until the scope ends.
class EagerScope {
 public:
  explicit EagerScope(const ExecutionOptions& options);
  EagerScope(const EagerScope&) = delete;
  EagerScope& operator=(const EagerScope&) = delete;
  ~EagerScope();

 private:
  ExecutionOptions options_;
  const ExecutionOptions* outer_;
};

}  // namespace engine
