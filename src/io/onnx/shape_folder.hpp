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
  explicit ShapeFolder(Tracer& tracer) : tracer_(tracer) {}

  void observe(const Node& node);
  /// In row-major order, if they are known.
  std::optional<Shape> elements(const Tensor& tensor) { return elements(tracer_.value_of(tensor)); }
  /// A constant if every element is a number, otherwise `tensor`.
  Tensor folded(const Tensor& tensor);

 private:
  std::optional<Shape> elements(ValueId value) const;
  std::optional<Shape> evaluate_node(const Node& node, const std::vector<Shape>& inputs) const;

  Tracer& tracer_;
  std::unordered_map<ValueId, Shape> known_;
};

}  // namespace engine::detail::onnx
