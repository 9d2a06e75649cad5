#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "trace/tracer.hpp"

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
  Tensor value(const Tensor& tensor);
  /// Those of a small integer tensor in row-major order, with `unknown_element()` where they depend on data.
  std::optional<Shape> elements(const Tensor& tensor);
  /// A constant if every element is a known integer to which no floating weight contributes, otherwise
  /// `tensor`.
  Tensor folded(const Tensor& tensor);
  /// The weights that these three have looked into, so that the graph holds for no other values of them.
  const std::set<std::string>& built_in() const { return built_in_; }

 private:
  Tensor value(ValueId id) const;
  void build_in(ValueId id);
  bool follows_floating_weight(ValueId id) const;
  bool evaluate_constants(const Node& node);
  std::optional<Shape> elements(ValueId id) const;
  std::optional<Shape> evaluate_node(const Node& node, const std::vector<Shape>& inputs) const;

  Tracer& tracer_;
  std::unordered_map<ValueId, Shape> known_;
  std::unordered_map<ValueId, Tensor> values_;
  std::unordered_map<ValueId, ValueIds> sources_;  // the inputs of each of those, until it is built in
  std::unordered_set<ValueId> from_floating_weights_;
  std::set<std::string> built_in_;
};

}  // namespace engine::detail::onnx
