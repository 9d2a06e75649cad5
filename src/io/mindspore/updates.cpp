#include "io/mindspore/updates.hpp"

#include "core/tensor_detail.hpp"

namespace engine::detail::mindir {

void InPlaceUpdates::overwrite(const Tensor& target, const Tensor& value) {
  if (protected_.contains(identity_of(target))) unsupported("changing a weight or a view in place");
  if (updates_.try_emplace(identity_of(target), Update{target, value}).second) log_.push_back(target);
}

void InPlaceUpdates::protect(const Tensor& tensor) { protected_.emplace(identity_of(tensor), tensor); }

Item InPlaceUpdates::current(const Item& item) const {
  if (updates_.empty()) return item;
  if (const Tuple* parts = item.parts()) {
    Items now;
    for (const Item& part : parts->items()) now.push_back(current(part));
    return item.with_parts(now);
  }
  if (!item.is<Tensor>()) return item;
  Tensor tensor = item.tensor();
  while (updates_.contains(identity_of(tensor))) {
    tensor = updates_.at(identity_of(tensor)).value;
    if (!tensor.defined()) unsupported("using a tensor after a branch or loop has changed it in place");
  }
  return tensor;
}

Item InPlaceUpdates::forget(const Tensors& targets, const Item& result) {
  for (const Tensor& target : targets) overwrite(target, new_handle(target));
  Item handed_on = current(result);
  for (const Tensor& target : targets) updates_.at(identity_of(target)).value = {};
  return handed_on;
}

void InPlaceUpdates::undo(std::size_t first, Tensors& targets) {
  for (; log_.size() > first; log_.pop_back()) updates_.erase(identity_of(targets.emplace_back(log_.back())));
}

}  // namespace engine::detail::mindir
