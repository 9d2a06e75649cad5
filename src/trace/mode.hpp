#pragma once

#include "core/thread_context.hpp"
#include "engine/graph/function.hpp"
#include "engine/graph/op.hpp"

namespace engine::detail {

/// Mixed precision, which casts the inputs of each call.
class PrecisionPolicy {
 public:
  /// Called with the policy suspended.
  virtual Tensors apply(const Op& op, std::span<const Tensor> inputs, const Attributes& attributes) const = 0;
  /// A function's result, in a dtype on which all the arms of a branch agree.
  virtual Tensor result(const Tensor& tensor) const = 0;
  /// A loop's next state, in the dtype of its last one.
  virtual Tensor state(const Tensor& tensor, DType dtype) const = 0;
  /// A constant of a loaded graph, kept from becoming infinite.
  virtual Tensor constant(const Tensor& tensor) const = 0;

 protected:
  ~PrecisionPolicy() = default;
};

struct ActiveTape {
  Tape* tape;
  const ActiveTape* outer;
};

inline const Mode& mode() { return thread_context().mode; }

/// Whether a trace, a gradient or mixed precision must see each call, so that no compiled graph can stand in.
inline bool is_transformed() {
  return mode().recorder != nullptr || mode().tapes != nullptr || mode().precision != nullptr;
}

using ModeScope = ContextScope<&ThreadContext::mode>;

/// Sends calls straight to a recorder or, for null, runs them at once; no transform around it sees them.
struct RecorderScope : ModeScope {
  explicit RecorderScope(Recorder* recorder) : ModeScope({recorder}) {}
};

/// Turns mixed precision off.
struct ExactScope : ModeScope {
  ExactScope() : ModeScope({mode().recorder, mode().tapes, nullptr, mode().differentiations}) {}
};

/// `PrecisionPolicy::result` for each tensor, if there is a policy.
Value in_scope_precision(const Value& result);

}  // namespace engine::detail
