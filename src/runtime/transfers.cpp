// The copies between the host's memory and a device's.
#include "core/device_driver.hpp"
#include "core/fail.hpp"
#include "core/strides.hpp"
#include "ops/layout.hpp"
#include "runtime/plan_builder.hpp"

namespace engine::detail {
namespace {

/// Whether the block that its elements span is no larger than they are, so that it can move as it is.
bool is_compact(const Placed& value) {
  const Extent extent(value.type, value.strides);
  return extent.high - extent.low <= byte_size(value.type);
}

}  // namespace

Placed PlanBuilder::shared(const std::string& key, const std::function<Placed()>& make) {
  const auto earlier = shared_.find(key);
  if (earlier != shared_.end() && is_open(buffers_[earlier->second.buffer].scope)) return earlier->second;
  return shared_[key] = make();
}

Placed PlanBuilder::moved(const Placed& value, Device to) {
  if (value.device == to) return value;
  if (value.is_uninitialized || byte_size(value.type) == 0) {
    Placed nothing = temporary(value.type, to, {});
    nothing.is_uninitialized = value.is_uninitialized;
    return nothing;
  }
  if (value.constant.defined()) return uploaded_constant(value);

  return shared(fmt::format("{} {} {} {}", value.buffer, value.byte_offset, value.type, value.strides),
                [&] { return transfer(value, to); });
}

Placed PlanBuilder::transfer(Placed value, Device to) {
  if (!is_compact(value)) {
    const Placed spread = std::exchange(value, temporary(value.type, value.device, {}));
    copy(spread, value);
  }
  const Extent extent(value.type, value.strides);
  Placed result{value.type, value.strides, to, add_temporary(to, extent.high - extent.low), -extent.low};
  const auto move = to.is_cpu() ? &Stream::download : &Stream::upload;
  const char* name = to.is_cpu() ? "download" : "upload";
  kernel({[move, extent](const KernelArgs& args) {
           (args.stream->*move)(args.input<std::byte>(0) + extent.low, args.output<std::byte>() + extent.low,
                                extent.high - extent.low);
         }},
         {}, {value}, {result},
         {0, device().driver()->backend, fmt::format("{}({})", name, value.type), name, 0,
          bytes_touched(builtin(op::copy), {value}, {result})});
  return result;
}

Placed PlanBuilder::uploaded_constant(const Placed& value) {
  const Tensor copy = weights_.get(value.constant, to_string(device()), [&] {
    if (!is_compact(value)) return on_device(value.constant, device());
    const Extent extent(value.type, value.strides);
    const std::int64_t size = size_of(value.type.dtype);
    const Tensor block = view_of(value.constant, {(extent.high - extent.low) / size}, {1}, extent.low / size);
    return view_of(on_device(block, device()), value.type.shape, value.strides, -extent.low / size);
  });
  return constant(copy);
}

bool PlanBuilder::is_open(std::size_t scope) const {
  std::size_t open = scope_;
  while (open > scope) open = scopes_[open].parent;
  return open == scope;
}

}  // namespace engine::detail
