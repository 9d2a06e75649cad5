// The only code, besides Tensor's members, that sees inside a handle.
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"

namespace engine {
namespace detail {

struct TensorAccess {
  static Tensor adopt(std::shared_ptr<TensorImpl> impl) {
    Tensor tensor;
    tensor.impl_ = std::move(impl);
    return tensor;
  }
  static const std::shared_ptr<TensorImpl>& handle(const Tensor& tensor) {
    tensor.impl();  // rejects an undefined tensor
    return tensor.impl_;
  }
};

namespace {

TensorImpl& inside(const Tensor& tensor) { return *TensorAccess::handle(tensor); }
Tensor handle_to(TensorImpl impl) {
  return TensorAccess::adopt(std::make_shared<TensorImpl>(std::move(impl)));
}

void adopt_memory(TensorImpl& impl, const Tensor& memory) {
  impl.storage = storage_of(memory);
  impl.strides = memory.strides();
  impl.device = memory.device();
  impl.data = static_cast<std::byte*>(memory.data());
}

/// A traced graph shows a variable's device and `requires_grad`. A driver's address is even.
void note_settings(const Tensor& variable) {
  Variable& own = variable_of(variable);
  own.revision->set(reinterpret_cast<std::uintptr_t>(variable.device().driver()) +
                    (own.requires_grad ? 1 : 0) + (own.before_freezing ? 2 : 0));
}

}  // namespace

Tensor tensor_over(DType dtype, const Shape& shape, const Ints& strides, void* data,
                   std::shared_ptr<void> storage, Device device) {
  // Filled in place, since copies of the shape are much of a small eager call's time.
  auto impl = std::make_shared<TensorImpl>();
  impl->type.dtype = dtype;
  impl->type.shape = shape;
  impl->strides = strides;
  impl->data = static_cast<std::byte*>(data);
  impl->storage = std::move(storage);
  impl->device = device;
  return TensorAccess::adopt(std::move(impl));
}

Tensor view_of(const Tensor& base, const Shape& shape, const Ints& strides, std::int64_t offset) {
  auto* data = static_cast<std::byte*>(base.data()) + offset * size_of(base.dtype());
  const TensorImpl& whole = inside(base);
  return handle_to({.type = {base.dtype(), shape},
                    .strides = strides,
                    .data = data,
                    .storage = whole.storage,
                    .is_view = true,
                    .device = whole.device,
                    .access = whole.access});
}

Tensor read_only_view(const Tensor& tensor) {
  Tensor view = view_of(tensor, tensor.shape(), tensor.strides());
  inside(view).access = Access::read_only;
  return view;
}

Tensor as_constant(Tensor tensor) {
  if (!is_constant(tensor))
    inside(tensor).access = Access::constant;  // other threads may be reading a constant
  return tensor;
}

TensorIdentity identity_of(const Tensor& tensor) { return &inside(tensor); }
Tensor new_handle(const Tensor& tensor) { return handle_to(inside(tensor)); }
bool is_last_handle(const Tensor& tensor) { return TensorAccess::handle(tensor).use_count() == 1; }
const std::shared_ptr<void>& storage_of(const Tensor& tensor) { return inside(tensor).storage; }
bool is_constant(const Tensor& tensor) { return inside(tensor).access == Access::constant; }
bool is_view(const Tensor& tensor) { return inside(tensor).is_view; }
void set_is_view(const Tensor& tensor, bool is_view) { inside(tensor).is_view = is_view; }

WeakTensor::WeakTensor(const Tensor& tensor) : impl_(TensorAccess::handle(tensor)) {}
Tensor WeakTensor::lock() const { return TensorAccess::adopt(impl_.lock()); }

Tensor make_traced(const TensorType& type, TracedValue place) {
  // The storage is only a token, by which an in-place operator sees whether the tensor has aliases.
  return handle_to({type, {}, nullptr, std::make_shared<char>(), place.recording, place.value});
}

TracedValue traced_value(const Tensor& tensor) { return {inside(tensor).recording, inside(tensor).value}; }

void retarget(const Tensor& traced, const TensorType& type, std::uint32_t value) {
  inside(traced).type = type;
  inside(traced).value = value;
}

void share_storage(const Tensor& traced, const Tensor& other) { inside(traced).storage = storage_of(other); }

Tensor make_variable(const TensorType& type, Variable variable, Device device) {
  type.shape.sizes();  // rejects a symbol
  validate(type);
  Tensor tensor = handle_to({.type = type,
                             .strides = {},
                             .storage = {},
                             .variable = std::make_shared<Variable>(std::move(variable)),
                             .device = device});
  note_settings(tensor);
  return tensor;
}

bool is_variable(const Tensor& tensor) { return inside(tensor).variable != nullptr; }
Variable& variable_of(const Tensor& tensor) { return *inside(tensor).variable; }

void set_frozen(const Tensor& variable, bool frozen) {
  Variable& own = variable_of(variable);
  const bool trains = own.requires_grad || own.before_freezing.value_or(false);
  own.before_freezing = frozen ? std::optional(trains) : std::nullopt;
  set_requires_grad(variable, trains && !frozen);
}

void set_requires_grad(const Tensor& variable, bool required) {
  variable_of(variable).requires_grad = required;
  note_settings(variable);
}

void move_variable(const Tensor& variable, Device device) {
  if (!variable_of(variable).initialize)
    return relocate(variable, Tensor::empty(variable.shape(), variable.dtype(), device));
  inside(variable).device = device;
  note_settings(variable);
}

void relocate(const Tensor& variable, const Tensor& memory) {
  copy_elements(variable, memory);
  adopt_memory(inside(variable), memory);
  note_settings(variable);
}

void release(const Tensor& variable, std::function<Tensor()> initialize) {
  TensorImpl& impl = inside(variable);
  impl.storage.reset();
  impl.data = nullptr;
  impl.variable->initialize = std::move(initialize);
  impl.variable->revision->notify();
}

}  // namespace detail

const detail::TensorImpl& Tensor::materialize() const {
  if (is_traced()) throw_no_data();
  if (impl_->variable && impl_->variable->initialize) {
    detail::adopt_memory(*impl_, detail::on_device(impl_->variable->initialize(), device()));
    impl_->variable->initialize = nullptr;
  }
  return *impl_;
}

}  // namespace engine
