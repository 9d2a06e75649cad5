#pragma once

#include <optional>
#include <unordered_map>

#include "graph/tracer.hpp"

namespace engine::detail::onnx {

/// ONNX computes shapes with ordinary operators on small integer tensors. This follows those operators as
/// they are recorded and knows each element as a Dim, so that the shapes become attributes and the
/// arithmetic becomes dead code.
class ShapeFolder {
 public:
  static constexpr std::int64_t max_elements = 1024;

  explicit ShapeFolder(Tracer& tracer) : tracer_(tracer) {}

  void observe(const Node& node);
  /// Undefined unless the tensor is a constant, or small and computed from constants alone.
  Tensor value(const Tensor& tensor) { return value(tracer_.value_of(tensor)); }
  /// Those of a small integer tensor in row-major order, with `unknown_element()` where they depend on data.
  std::optional<Shape> elements(const Tensor& tensor) { return elements(tracer_.value_of(tensor)); }
  /// A constant if every element is a known integer, otherwise `tensor`. Floats may come from weights.
  Tensor folded(const Tensor& tensor);

 private:
  Tensor value(ValueId id) const;
  bool evaluate_constants(const Node& node);
  std::optional<Shape> elements(ValueId id) const;
  std::optional<Shape> evaluate_node(const Node& node, const std::vector<Shape>& inputs) const;

  Tracer& tracer_;
  std::unordered_map<ValueId, Shape> known_;
  std::unordered_map<ValueId, Tensor> values_;
};

}  // namespace engine::detail::onnx
