#pragma once

#include <any>
#include <functional>
#include <optional>

#include "core/revision.hpp"
#include "engine/core/tensor.hpp"

namespace engine::detail {

/// What makes a tensor a Parameter: graphs read its memory in each run, and may write to it.
struct Variable {
  std::string name;
  bool requires_grad = true;
  /// Gives the value, while the tensor has no memory.
  std::function<Tensor()> initialize{};
  /// Takes a new value, while the elements are kept elsewhere.
  std::function<void(const Tensor&)> assign_elsewhere{};
  /// For whoever keeps them there.
  std::any keeper_notes{};
  /// While `Cell::freeze` holds, what `requires_grad` was before.
  std::optional<bool> before_freezing{};
  std::shared_ptr<Revision> revision = std::make_shared<Revision>();
};

/// It has no memory yet.
Tensor make_variable(const TensorType& type, Variable variable, Device device = {});
bool is_variable(const Tensor& tensor);
Variable& variable_of(const Tensor& tensor);

// Compiled graphs follow all of these.

void set_requires_grad(const Tensor& variable, bool required);
/// A frozen variable is not trained, nor updated as a moving statistic.
void set_frozen(const Tensor& variable, bool frozen);
inline bool is_frozen(const Tensor& tensor) {
  return is_variable(tensor) && variable_of(tensor).before_freezing;
}
/// Moves the elements, or the place where they will be made.
void move_variable(const Tensor& variable, Device device);
/// Moves the elements into `memory`, which has their type.
void relocate(const Tensor& variable, const Tensor& memory);
/// Frees the memory. Its next use calls `initialize`.
void release(const Tensor& variable, std::function<Tensor()> initialize);

}  // namespace engine::detail
