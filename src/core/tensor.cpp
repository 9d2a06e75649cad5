#include "engine/core/tensor.hpp"

#include <atomic>
#include <cstring>

#include "core/fail.hpp"
#include "core/integers.hpp"
#include "core/streams.hpp"
#include "core/strides.hpp"
#include "core/tensor_detail.hpp"
#include "engine/core/tensor_of.hpp"

namespace engine {
namespace detail {

namespace {

std::atomic<std::uint64_t> relocation_count{0};
std::atomic<std::uint64_t> edit_count{0};

void copy_elements(const Tensor& from, const Tensor& to) {
  const Ints sizes = to.shape().sizes();
  const std::int64_t element_size = size_of(to.dtype());
  if (from.device().is_cpu() && to.device().is_cpu())
    return StridedCopy(sizes, from.strides(), to.strides(), element_size)(from.data(), to.data());
  if (to.count() == 0) return;
  if (from.device() == to.device()) {
    return BorrowedStream(to.device()).run([&](Stream& stream) {
      stream.copy(sizes, element_size, from.data(), from.strides(), to.data(), to.strides());
    });
  }
  // Only a whole block moves between two memories, and one of them is the host's.
  if (!from.device().is_cpu() && !to.device().is_cpu()) return copy_elements(on_cpu(from), to);
  if (!is_dense(sizes, to.strides())) return copy_elements(on_device(from, to.device()), to);
  const Tensor block = with_strides(from, to.strides(), 1);
  const auto move = to.device().is_cpu() ? &Stream::download : &Stream::upload;
  BorrowedStream(joint_device(from.device(), to.device())).run([&](Stream& stream) {
    (stream.*move)(block.data(), to.data(), byte_size(to.type()));
  });
}

void require_on_cpu(const Tensor& tensor) {
  if (!tensor.device().is_cpu())
    fail("the elements are on {}; take a copy with to(\"cpu\") first", tensor.device());
}

void adopt_memory(TensorImpl& impl, const Tensor& memory) {
  impl.storage = TensorAccess::impl(memory).storage;
  impl.strides = memory.strides();
  impl.device = memory.device();
  impl.data = static_cast<std::byte*>(memory.data());
}

}  // namespace

void validate(const TensorType& type) {
  if (type.shape.size() > max_rank) fail("rank {} is above the limit of {}", type.shape.size(), max_rank);
  // The headroom lets offsets and rounded-up sizes be computed without further checks.
  constexpr std::int64_t max_bytes = std::int64_t{1} << 56;
  std::int64_t extent = size_of(type.dtype);
  for (const Dim& dim : type.shape) {
    if (!dim.is_static() || dim.value() == 0) continue;
    if (dim.value() < 0) fail("shape {} has a negative size", type.shape);
    if (__builtin_mul_overflow(extent, dim.value(), &extent) || extent > max_bytes) {
      fail("{} is too large: its size overflows the address space", type);
    }
  }
}

std::int64_t byte_size(const TensorType& type) {
  validate(type);
  return type.shape.count().value() * size_of(type.dtype);
}

Tensor empty_strided(const TensorType& type, const Ints& strides, Device device) {
  std::shared_ptr<void> storage = allocate(byte_size(type), device);
  auto* data = static_cast<std::byte*>(storage.get());
  return TensorAccess::make(
      {.type = type, .strides = strides, .data = data, .storage = std::move(storage), .device = device});
}

Tensor with_strides(const Tensor& tensor, const Ints& strides, int threads) {
  const Ints sizes = tensor.shape().sizes();
  if (same_layout(sizes, tensor.strides(), strides)) return tensor;
  Tensor copy = empty_strided(tensor.type(), strides, tensor.device());
  if (tensor.device().is_cpu()) {
    StridedCopy(sizes, tensor.strides(), strides, size_of(tensor.dtype()))(tensor.data(), copy.data(),
                                                                           threads);
  } else {
    copy_elements(tensor, copy);
  }
  return copy;
}

Tensor on_device(const Tensor& tensor, Device device) {
  if (tensor.device() == device) return tensor;
  tensor.data();  // rejects a traced tensor
  Tensor copy = Tensor::empty(tensor.shape(), tensor.dtype(), device);
  copy_elements(tensor, copy);
  return copy;
}

Device joint_device(Device a, Device b) {
  if (a.is_cpu()) return b;
  if (!b.is_cpu() && a != b) fail("tensors on {} and on {} cannot meet; move them to one device", a, b);
  return a;
}

void require_writable(const Ints& sizes, const Ints& strides) {
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] > 1 && strides[axis] == 0) fail("cannot write to a broadcast view; clone() it first");
  }
}

void require_write_access(const Tensor& tensor) {
  if (tensor.is_read_only()) fail("cannot write to a read-only {}; clone() it first", tensor.type());
}

Tensor as_constant(Tensor tensor) {
  Access& access = TensorAccess::impl(tensor).access;
  if (access != Access::constant) access = Access::constant;  // other threads may be reading a constant
  return tensor;
}

Tensor snapshot(const Tensor& tensor) {
  Ints distinct = tensor.shape().sizes();
  for (std::size_t axis = 0; axis < distinct.size(); ++axis) {
    if (tensor.strides()[axis] == 0) distinct[axis] = std::min<std::int64_t>(distinct[axis], 1);
  }
  Tensor copy = as_constant(Tensor::empty(distinct, tensor.dtype()));
  copy_elements(view_of(tensor, distinct, tensor.strides()), copy);
  if (copy.shape() == tensor.shape()) return copy;
  Ints strides = copy.strides();
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (tensor.strides()[axis] == 0) strides[axis] = 0;
  }
  return view_of(copy, tensor.shape(), strides);
}

Tensor view_of(const Tensor& base, const Shape& shape, const Ints& strides, std::int64_t offset) {
  auto* data = static_cast<std::byte*>(base.data()) + offset * size_of(base.dtype());
  const TensorImpl& whole = TensorAccess::impl(base);
  return TensorAccess::make({.type = {base.dtype(), shape},
                             .strides = strides,
                             .data = data,
                             .storage = whole.storage,
                             .is_view = true,
                             .device = whole.device,
                             .access = whole.access});
}

void relocate(const Tensor& variable, const Tensor& memory) {
  copy_elements(variable, memory);
  adopt_memory(TensorAccess::impl(variable), memory);
  ++relocation_count;
}

void release(const Tensor& variable, std::function<Tensor()> initialize) {
  TensorImpl& impl = TensorAccess::impl(variable);
  impl.storage.reset();
  impl.data = nullptr;
  impl.variable->initialize = std::move(initialize);
  ++relocation_count;
}

std::uint64_t relocations() { return relocation_count.load(std::memory_order_relaxed); }

std::uint64_t edits() { return edit_count.load(std::memory_order_relaxed); }
void note_edit() { ++edit_count; }

const CopyObserver*& copy_observer() {
  thread_local const CopyObserver* observer = nullptr;
  return observer;
}

Tensor unobserved_clone(const Tensor& tensor) {
  tensor.data();  // rejects a traced tensor
  Tensor copy = Tensor::empty(tensor.shape(), tensor.dtype(), tensor.device());
  copy_elements(tensor, copy);
  return copy;
}

Extent::Extent(const TensorType& type, const Ints& strides) {
  if (type.shape.count() == 0) return;
  high = size_of(type.dtype);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    (strides[axis] < 0 ? low : high) += (type.shape[axis].value() - 1) * strides[axis] * size_of(type.dtype);
  }
}

void require_dtype(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() != dtype) fail<TypeError>("expected a {} tensor, got {}", dtype, tensor.type());
}

void require_count(std::size_t count, const Shape& shape) {
  if (shape.count() != count) fail("shape {} needs {} values, got {}", shape, shape.count(), count);
}

std::size_t contiguous_count(const Tensor& tensor) {
  require_on_cpu(tensor);
  if (!tensor.is_contiguous()) fail("a strided view has no span; call contiguous() first");
  return static_cast<std::size_t>(tensor.count());
}

std::int64_t element_offset(const Tensor& tensor, std::span<const std::int64_t> index) {
  require_on_cpu(tensor);
  if (index.size() != tensor.rank()) fail<IndexError>("{} indices given for {}", index.size(), tensor.type());
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    const std::int64_t size = tensor.shape()[axis].value();
    if (index[axis] < -size || index[axis] >= size) {
      fail<IndexError>("index {} is out of range for axis {} of {}", index[axis], axis, tensor.type());
    }
    offset += (index[axis] < 0 ? index[axis] + size : index[axis]) * tensor.strides()[axis];
  }
  return offset;
}

}  // namespace detail

using namespace detail;

Tensor Tensor::empty(const Shape& shape, DType dtype, Device device) {
  return empty_strided({dtype, shape}, contiguous_strides(shape.sizes()), device);
}

Tensor Tensor::wrap(void* data, DType dtype, const Shape& shape, const Ints& strides,
                    std::shared_ptr<void> owner, Device device) {
  const TensorType type{dtype, shape};
  if (byte_size(type) > 0 && data == nullptr) fail("cannot wrap a null pointer as {}", type);
  if (reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) != 0) {
    fail("memory wrapped as {} must be aligned to {} bytes", dtype, size_of(dtype));
  }
  if (!strides.empty() && strides.size() != shape.size())
    fail("strides {} do not fit shape {}", strides, shape);
  return TensorAccess::make({.type = type,
                             .strides = strides.empty() ? contiguous_strides(shape.sizes()) : strides,
                             .data = static_cast<std::byte*>(data),
                             .storage = std::move(owner),
                             .device = device});
}

Tensor Tensor::copy_of(const void* values, std::size_t count, const Shape& shape, DType dtype) {
  require_count(count, shape);
  Tensor tensor = empty(shape, dtype);
  if (count > 0) std::memcpy(tensor.data(), values, count * size_of(dtype));
  return tensor;
}

const TensorImpl& Tensor::throw_no_data() const {
  if (!impl_) fail("the tensor is undefined: it was default-constructed or moved from");
  fail<RuntimeError>(
      "a traced {} has no data until the graph runs; to decide by its value use switch_, switch_layer or "
      "while_loop, and to see it use print",
      type());
}

const TensorImpl& Tensor::materialize() const {
  if (is_traced()) throw_no_data();
  if (impl_->variable && impl_->variable->initialize) {
    adopt_memory(*impl_, on_device(impl_->variable->initialize(), device()));
    impl_->variable->initialize = nullptr;
  }
  return *impl_;
}

bool Tensor::is_contiguous() const {
  const TensorImpl& self = concrete();
  bool contiguous = true;
  std::int64_t expected = 1;
  for (std::size_t axis = self.strides.size(); axis-- > 0;) {
    const std::int64_t size = self.type.shape[axis].value();
    contiguous = contiguous && (size == 1 || self.strides[axis] == expected);
    expected *= size;
  }
  return contiguous || expected == 0;
}

Tensor Tensor::read_only() const {
  if (is_read_only()) return *this;
  Tensor view = view_of(*this, shape(), strides());
  TensorAccess::impl(view).access = Access::read_only;
  if (const CopyObserver* observer = copy_observer()) observer->cloned(*this, view);
  return view;
}

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : clone(); }

Tensor Tensor::clone() const {
  Tensor copy = unobserved_clone(*this);
  if (const CopyObserver* observer = copy_observer()) observer->cloned(*this, copy);
  return copy;
}

Tensor Tensor::to(Device target) const {
  if (is_traced() || device() == target) return *this;
  Tensor copy = on_device(*this, target);
  if (const CopyObserver* observer = copy_observer()) observer->cloned(*this, copy);
  return copy;
}

void Tensor::copy_from(const Tensor& source) const {
  if (source.type() != type()) fail("cannot copy {} into {}", source.type(), type());
  require_write_access(*this);
  require_writable(shape().sizes(), strides());
  const bool overlaps =
      Extent(type(), strides()).overlaps(data(), Extent(type(), source.strides()), source.data());
  if (const CopyObserver* observer = copy_observer()) observer->overwriting(*this, source);
  copy_elements(overlaps ? unobserved_clone(source) : source, *this);
}

Tensor Tensor::converted(DType to) const {
  Tensor source = on_cpu(*this);
  if (!source.is_contiguous()) source = unobserved_clone(source);
  if (to == dtype()) return source;
  Tensor result = empty(shape(), to);
  const auto convert_all = dispatch(dtype(), [&]<class From>() {
    return dispatch(to, []<class To>() {
      return +[](const void* in, void* out, std::int64_t count) {
        std::transform(static_cast<const From*>(in), static_cast<const From*>(in) + count,
                       static_cast<To*>(out), convert<To, From>);
      };
    });
  });
  convert_all(source.data(), result.data(), count());
  return result;
}

const void* Tensor::only_element() const {
  if (concrete().type.shape.count() != 1) fail("item() needs a tensor with one element, got {}", type());
  return data();
}

}  // namespace engine
