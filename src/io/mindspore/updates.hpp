#pragma once

#include <map>

#include "core/tensor_detail.hpp"
#include "io/mindspore/item.hpp"

namespace engine::detail::mindir {

/// Follows operators that change a tensor in place, as `i += 1` does. We compute a new tensor instead, so a
/// later use of the old one must get that, or be refused.
class InPlaceUpdates {
 public:
  void overwrite(const Tensor& target, const Tensor& value);
  /// For a weight, and for a view and its base: something that we do not follow would see the change.
  void protect(const Tensor& tensor);
  /// The item with each tensor as it is now.
  Item current(const Item& item) const;

  /// Records code that may not run, such as an arm. Its updates are undone, and their targets appended.
  template <class Body>
  void isolate(const Body& body, Tensors& targets) {
    const std::size_t first = log_.size();
    body();
    undo(first, targets);
  }
  /// After such code the values of its targets are unknown, except where its result hands them on.
  Item forget(const Tensors& targets, const Item& result);

 private:
  struct Update {
    Tensor target;
    Tensor value;  // undefined if it is unknown
  };

  void undo(std::size_t first, Tensors& targets);

  Tensors log_;
  std::map<TensorIdentity, Update> updates_;
  std::map<TensorIdentity, Tensor> protected_;
};

}  // namespace engine::detail::mindir
