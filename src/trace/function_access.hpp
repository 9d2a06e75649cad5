#pragma once

#include <string>

#include "engine/graph/function.hpp"

namespace engine::detail {

/// Host code, or a function value of a graph that is being traced.
struct FunctionImpl {
  std::function<Value(const Values&)> body{};
  std::string name{};
  std::uint64_t recording = 0;
  std::uint32_t value = 0;
};

struct FunctionAccess {
  static Function make(FunctionImpl impl) {
    return Function(std::make_shared<const FunctionImpl>(std::move(impl)));
  }
  static const FunctionImpl& impl(const Function& function) { return *function.impl_; }
};

/// Throws if the function is a value of a traced graph.
const std::function<Value(const Values&)>& host_code(const Function& function);

/// The tensors and functions in some values, and how they nest: "t(tf)" is a tensor, then a tuple of a
/// tensor and a function.
struct Flattened {
  Values leaves;
  std::string structure;
};

Flattened flatten(const Values& values);
inline Flattened flatten_value(const Value& value) { return flatten(Values(1, value)); }
Values unflatten(const Flattened& flattened);
/// The tensors in a value, in order. A function among them is a TypeError.
Tensors tensors_in(const Value& value);
/// `like` with its leaves replaced.
Value with_tensors(const Value& like, std::span<const Tensor> tensors);
/// `value` with `change` applied to each tensor that is defined.
Value map_tensors(const Value& value, const std::function<Tensor(const Tensor&)>& change);

/// "tensor, (tensor, function)"
std::string describe_structure(std::string_view structure);

}  // namespace engine::detail
