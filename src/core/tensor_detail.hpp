// What the library does with tensors beyond their public members. None of it is recorded or differentiated.
#pragma once

#include <memory>
#include <string_view>

#include "engine/core/tensor.hpp"

namespace engine::detail {

inline constexpr std::int64_t memory_alignment = 64;

/// Uninitialised memory, aligned for any vector load. Throws MemoryError if there is none.
std::shared_ptr<void> allocate(std::int64_t bytes, Device device = {});

/// Throws unless a tensor can have this type: no negative size, no overflow, no excessive rank.
void validate(const TensorType& type);
std::int64_t byte_size(const TensorType& type);

/// Nothing is checked.
Tensor tensor_over(DType dtype, const Shape& shape, const Ints& strides, void* data,
                   std::shared_ptr<void> storage, Device device);
/// An uninitialised tensor with the given gap-free strides.
Tensor empty_strided(const TensorType& type, const Ints& strides, Device device = {});
/// `tensor` if it has these gap-free strides, otherwise a copy that does.
Tensor with_strides(const Tensor& tensor, const Ints& strides, int threads);
/// `tensor` if it is on that device, otherwise a row-major copy.
Tensor on_device(const Tensor& tensor, Device device);
inline Tensor on_cpu(const Tensor& tensor) { return on_device(tensor, {}); }
/// Row-major, and on the CPU.
Tensor dense_on_cpu(const Tensor& tensor);
/// The same in this dtype, computed at once even while tracing.
Tensor cast_on_cpu(const Tensor& tensor, DType dtype);
/// A row-major copy that no gradient tape follows.
Tensor unobserved_clone(const Tensor& tensor);
/// Between tensors of one type that do not overlap, on any devices.
void copy_elements(const Tensor& from, const Tensor& to);
/// The memory of a contiguous tensor.
std::string_view bytes_of(const Tensor& tensor);
/// The device that is not the CPU, if either is one. Throws if they are two.
Device joint_device(Device a, Device b);
/// Throws if several positions are one element.
void require_writable(const Ints& sizes, const Ints& strides);
/// Throws if it is read-only.
void require_write_access(const Tensor& tensor);
/// Marks a tensor that nothing else can reach as a graph's own, and returns it.
Tensor as_constant(Tensor tensor);
/// A constant copy on the CPU. Axes that are broadcast stay so.
Tensor snapshot(const Tensor& tensor);
/// Other elements of the memory of `base`. The offset counts elements from its first one.
Tensor view_of(const Tensor& base, const Shape& shape, const Ints& strides, std::int64_t offset = 0);

/// The bytes that a tensor's elements span, relative to its first element.
struct Extent {
  Extent(const TensorType& type, const Ints& strides);

  bool overlaps(const void* data, const Extent& other, const void* other_data) const {
    const auto distance = reinterpret_cast<std::intptr_t>(other_data) - reinterpret_cast<std::intptr_t>(data);
    return std::max(low, other.low + distance) < std::min(high, other.high + distance);
  }

  std::int64_t low = 0;
  std::int64_t high = 0;
};

// ---- Handles

/// The same for all copies of a handle, and different for a view.
using TensorIdentity = const void*;
TensorIdentity identity_of(const Tensor& tensor);
/// The same elements, with another identity.
Tensor new_handle(const Tensor& tensor);
bool is_last_handle(const Tensor& tensor);

/// What a tensor shares with its views. It is null for memory that the host owns.
const std::shared_ptr<void>& storage_of(const Tensor& tensor);
/// Whether no other handle or view has its memory.
inline bool is_sole_owner(const Tensor& tensor) {
  return is_last_handle(tensor) && storage_of(tensor).use_count() == 1;
}

bool is_constant(const Tensor& tensor);
bool is_view(const Tensor& tensor);
void set_is_view(const Tensor& tensor, bool is_view);
/// A view that the engine refuses to write to.
Tensor read_only_view(const Tensor& tensor);

/// A handle that does not keep its tensor alive.
class WeakTensor {
 public:
  explicit WeakTensor(const Tensor& tensor);
  /// Undefined if it is gone.
  Tensor lock() const;

 private:
  std::weak_ptr<TensorImpl> impl_;
};

// ---- Traced tensors

struct TracedValue {
  std::uint64_t recording;
  std::uint32_t value;
};

Tensor make_traced(const TensorType& type, TracedValue place);
TracedValue traced_value(const Tensor& tensor);
/// Makes all copies of the handle stand for another value of its recording.
void retarget(const Tensor& traced, const TensorType& type, std::uint32_t value);
/// Notes that the two may have one memory when the graph runs.
void share_storage(const Tensor& traced, const Tensor& other);

/// For a tensor that has been prepacked; see `release_mapped_pages`.
void release_mapped_pages(const Tensor& tensor);

/// float16 or bfloat16.
constexpr bool is_half(DType dtype) { return is_floating(dtype) && size_of(dtype) == 2; }

}  // namespace engine::detail
