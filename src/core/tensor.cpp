#include "engine/core/tensor.hpp"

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

void require_on_cpu(const Tensor& tensor) {
  if (!tensor.device().is_cpu())
    fail("the elements are on {}; take a copy with to(\"cpu\") first", tensor.device());
}

}  // namespace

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
  void* data = storage.get();
  return tensor_over(type.dtype, type.shape, strides, data, std::move(storage), device);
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

Tensor unobserved_clone(const Tensor& tensor) {
  tensor.data();  // rejects a traced tensor
  Tensor copy = Tensor::empty(tensor.shape(), tensor.dtype(), tensor.device());
  copy_elements(tensor, copy);
  return copy;
}

Tensor dense_on_cpu(const Tensor& tensor) {
  const Tensor source = on_cpu(tensor);
  return source.is_contiguous() ? source : unobserved_clone(source);
}

Tensor cast_on_cpu(const Tensor& tensor, DType to) {
  Tensor source = dense_on_cpu(tensor);
  if (to == source.dtype()) return source;
  Tensor result = Tensor::empty(source.shape(), to);
  const auto convert_all = dispatch(source.dtype(), [&]<class From>() {
    return dispatch(to, []<class To>() {
      return +[](const void* in, void* out, std::int64_t count) {
        std::transform(static_cast<const From*>(in), static_cast<const From*>(in) + count,
                       static_cast<To*>(out), convert<To, From>);
      };
    });
  });
  convert_all(source.data(), result.data(), source.count());
  return result;
}

std::string_view bytes_of(const Tensor& tensor) {
  if (!tensor.device().is_cpu()) fail("the elements are on {}, not on the CPU", tensor.device());
  return {static_cast<const char*>(tensor.data()), static_cast<std::size_t>(byte_size(tensor.type()))};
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
  return tensor_over(dtype, shape, strides.empty() ? contiguous_strides(shape.sizes()) : strides, data,
                     std::move(owner), device);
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

Tensor Tensor::converted(DType to) const { return cast_on_cpu(*this, to); }

const void* Tensor::only_element() const {
  if (concrete().type.shape.count() != 1) fail("item() needs a tensor with one element, got {}", type());
  return data();
}

}  // namespace engine
