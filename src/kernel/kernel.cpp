#include "engine/graph/kernel.hpp"

#include "core/fail.hpp"
#include "core/strides.hpp"
#include "core/tensor_access.hpp"
#include "platform/file.hpp"

namespace engine {

std::int64_t Operand::count() const { return detail::product(sizes); }
void Operand::require_contiguous() { strides = detail::contiguous_strides(sizes); }
void Operand::require_order(const Ints& order) { strides = detail::strides_in_order(sizes, order); }

Tensor WeightCache::get(const Tensor& constant, std::string_view format,
                        const std::function<Tensor()>& make) {
  const std::string key =
      fmt::format("{} {} {} {}", constant.data(), constant.type(), constant.strides(), format);
  const std::scoped_lock lock(mutex_);
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    found = entries_.try_emplace(key, constant, make()).first;
    const detail::Extent extent(constant.type(), constant.strides());
    detail::release_mapped_pages({static_cast<const char*>(constant.data()) + extent.low,
                                  static_cast<std::size_t>(extent.high - extent.low)});
  }
  return found->second.second;
}

void WeightCache::release_unused() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_,
                [](const auto& entry) { return detail::TensorAccess::is_last_handle(entry.second.second); });
}

}  // namespace engine
