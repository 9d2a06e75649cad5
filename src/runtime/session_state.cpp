#include "runtime/session_state.hpp"

#include <ranges>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "engine/ops/creation.hpp"
#include "trace/mode.hpp"

namespace engine::detail {

SessionState::SessionState(const StateLayout& layout)
    : layout_(layout), held_(layout.slots.size()), values_(layout.symbols.size()) {}

std::size_t SessionState::find(std::string_view name) const {
  const auto name_of = [](const StateSlot& slot) { return slot.buffer.name; };
  const std::size_t i = std::ranges::find(layout_.slots, name, name_of) - layout_.slots.begin();
  if (i == held_.size())
    fail<KeyError>("there is no state named '{}'; the session has {}", name,
                   held_.empty() ? "none" : join(layout_.slots, name_of));
  return i;
}

Tensor SessionState::get(std::string_view name) const {
  const std::size_t i = find(name);
  const Tensor& buffer = held_[i].buffer;
  if (!buffer.defined()) fail("the state '{}' has no value before the first run", name);
  Shape shape = buffer.shape();
  if (const std::optional<std::size_t> axis = layout_.slots[i].axis) shape[*axis] = held_[i].length;
  return view_of(buffer, shape, buffer.strides());
}

void SessionState::set(std::string_view name, const Tensor& value) {
  const std::size_t i = find(name);
  const StateSlot& slot = layout_.slots[i];
  TensorType type = value.type();
  const bool grows = slot.axis && *slot.axis < type.shape.size();
  const std::int64_t length = grows ? std::exchange(type.shape[*slot.axis], slot.capacity()).value() : 0;
  if (type.dtype != slot.buffer.type.dtype ||
      !std::ranges::equal(type.shape, slot.buffer.type.shape, std::not_fn(differ)) ||
      (grows && length > slot.capacity()))
    fail("state '{}': expected {}{}, got {}", name, slot.axis ? "at most " : "", slot.buffer.type,
         value.type());

  Tensor buffer = held_[i].buffer;
  if (!buffer.defined() || buffer.type() != type)
    buffer = Tensor::empty(type.shape, type.dtype, value.device());
  // The start of the state itself is in its place already.
  if (value.data() != buffer.data() || value.strides() != buffer.strides())
    view_of(buffer, value.shape(), buffer.strides()).copy_from(value);
  held_[i] = {buffer, length};
  if (grows) values_[slot.symbol] = length;
  bound_types_.reset();
}

void SessionState::reset() {
  std::ranges::fill(held_, Held());
  std::ranges::fill(values_, 0);
  bound_types_.reset();
}

Bindings SessionState::lengths() const {
  Bindings all;
  for (std::size_t i = 0; i < values_.size(); ++i) all[layout_.symbols[i]] = values_[i];
  for (std::size_t i = 0; i < held_.size(); ++i) {
    const Shape& declared = layout_.slots[i].buffer.type.shape;
    for (std::size_t axis = 0; held_[i].buffer.defined() && axis < declared.size(); ++axis) {
      if (!declared[axis].symbol().empty())
        all.emplace(declared[axis].symbol(), held_[i].buffer.shape()[axis]);
    }
  }
  return all;
}

Bindings SessionState::bounds() const {
  std::vector<std::int64_t> trial(values_.size());
  Bindings all;
  for (std::size_t i = 0; i < held_.size(); ++i) {
    const StateSlot& slot = layout_.slots[i];
    if (!slot.axis) continue;
    const auto lengths = std::views::iota(std::int64_t{0}, slot.capacity() + 1);
    const auto fitting =
        std::ranges::partition_point(lengths,
                                     [&](std::int64_t length) {
                                       trial[slot.symbol] = length;
                                       return held_[i].next_length(trial.data()) <= slot.capacity();
                                     }) -
        lengths.begin();
    trial[slot.symbol] = 0;
    Dim& bound = all.try_emplace(layout_.symbols[slot.symbol], slot.capacity()).first->second;
    bound = min(bound, static_cast<std::int64_t>(fitting) - 1);
  }
  return all;
}

bool SessionState::is_bound_to(std::span<const Tensor> inputs) const {
  return bound_types_ && std::ranges::all_of(inputs, &Tensor::defined) &&
         std::ranges::equal(inputs, *bound_types_, {}, &Tensor::type);
}

void SessionState::bind(std::span<const Tensor> inputs, Bindings sizes, Device device) {
  const RecorderScope eager(nullptr);
  for (const std::string& symbol : layout_.symbols) sizes.erase(symbol);
  for (std::size_t i = 0; i < held_.size(); ++i) {
    const StateSlot& slot = layout_.slots[i];
    Tensor& buffer = held_[i].buffer;
    const TensorType type{slot.buffer.type.dtype, slot.buffer.type.shape.substitute(sizes)};
    if (!buffer.defined() && !type.shape.is_static())
      fail("state '{}': the inputs do not give all the sizes of {}; call set_state first", slot.buffer.name,
           type);
    if (!buffer.defined())
      buffer = slot.axis ? Tensor::empty(type.shape, type.dtype, device) : zeros(type.shape, type.dtype);
    if (buffer.type() != type)
      fail("state '{}': these inputs need {}, but it is {}", slot.buffer.name, type, buffer.type());
    buffer = on_device(buffer, device);
    if (slot.axis) held_[i].next_length = formula_for(slot.next_length.substitute(sizes), layout_.symbols);
  }
  bound_types_ = types_of(inputs);
}

std::span<const Tensor> SessionState::begin_run(std::span<const Tensor> inputs) {
  for (std::size_t i = 0; i < held_.size(); ++i) {
    const StateSlot& slot = layout_.slots[i];
    if (!slot.axis) continue;
    if (held_[i].length != values_[slot.symbol])
      fail("state '{}': its length is {}, but another with the size '{}' has {}", slot.buffer.name,
           held_[i].length, layout_.symbols[slot.symbol], values_[slot.symbol]);
    if (const std::int64_t next = held_[i].next_length(values_.data()); next > slot.capacity())
      fail("state '{}' is full: this run would take it from {} to {}, and its max_length is {}",
           slot.buffer.name, held_[i].length, next, slot.capacity());
  }
  arguments_.assign(inputs.begin(), inputs.end());
  for (const Held& each : held_) arguments_.push_back(each.buffer);
  return arguments_;
}

void SessionState::end_run(bool succeeded) {
  arguments_.clear();
  for (Held& each : held_) {
    if (succeeded && each.next_length) each.length = each.next_length(values_.data());
  }
  for (std::size_t i = 0; i < held_.size(); ++i) {
    if (layout_.slots[i].axis) values_[layout_.slots[i].symbol] = held_[i].length;
  }
}

}  // namespace engine::detail
