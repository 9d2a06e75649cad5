#include "engine/graph/kernel.hpp"

#include "core/fail.hpp"
#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "platform/mapping.hpp"

namespace engine {

void detail::release_mapped_pages(const Tensor& tensor) {
  const Extent extent(tensor.type(), tensor.strides());
  release_mapped_pages(
      std::string_view(static_cast<const char*>(tensor.data()) + extent.low, extent.high - extent.low));
}

std::int64_t Operand::count() const { return detail::product(sizes); }
void Operand::require_contiguous() { strides = detail::contiguous_strides(sizes); }
void Operand::require_order(const Ints& order) { strides = detail::strides_in_order(sizes, order); }

void Operand::allow_row_gaps(const Ints& order) {
  Ints padded = sizes;
  if (!whole_sizes.empty() && sizes[order.back()] > 1) padded[order.back()] = whole_sizes[order.back()];
  strides = detail::strides_in_order(padded, order);
}

bool KernelRequest::has_bounded_sizes() const {
  const auto is_bounded = [](const Operand& operand) { return !operand.bounded.empty(); };
  return std::ranges::any_of(inputs, is_bounded) || std::ranges::any_of(outputs, is_bounded);
}

bool Kernel::may_alias(std::size_t output, std::size_t input) const {
  return works_in_place || std::ranges::any_of(aliases, [&](const Alias& alias) {
           return alias.output == output && alias.input == input;
         });
}

Tensor WeightCache::get(const Tensor& constant, std::string_view format,
                        const std::function<Tensor()>& make) {
  std::string key(format);
  const auto add = [&](const auto& number) {
    key.append(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  for (std::size_t axis = 0; axis < constant.rank(); ++axis) {
    add(constant.shape()[axis].value());
    add(constant.strides()[axis]);
  }
  add(constant.rank());
  add(constant.dtype());
  add(reinterpret_cast<std::uintptr_t>(constant.data()));
  const std::scoped_lock lock(mutex_);
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    found = entries_.try_emplace(key, constant, make()).first;
    detail::release_mapped_pages(constant);
  }
  return found->second.second;
}

void WeightCache::release_unused() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [](const auto& entry) { return detail::is_last_handle(entry.second.second); });
}

}  // namespace engine
