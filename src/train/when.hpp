#pragma once

#include "trace/recorder.hpp"

namespace engine::detail {

/// Runs `action` if the bool scalar is true, or undefined.
inline void when(const Tensor& condition, const std::function<void()>& action) {
  if (!condition.defined()) return action();
  branch(condition, 2, [&](std::size_t arm) {
    if (arm == 1) action();
    return Tensors();
  });
}

/// What `compute` gives if the bool scalar is true or undefined, and otherwise `fallback`.
inline Tensor computed_if(const Tensor& condition, const std::function<Tensor()>& compute,
                          const Tensor& fallback) {
  if (!condition.defined()) return compute();
  return branch(condition, 2, [&](std::size_t arm) { return Tensors{arm == 1 ? compute() : fallback}; })[0];
}

}  // namespace engine::detail
