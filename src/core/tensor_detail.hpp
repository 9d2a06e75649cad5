#pragma once

#include <functional>
#include <memory>

#include "engine/core/tensor.hpp"

namespace engine::detail {

inline constexpr std::int64_t memory_alignment = 64;

/// Uninitialised memory, aligned for any vector load. Throws MemoryError if there is none.
std::shared_ptr<void> allocate(std::int64_t bytes, Device device = {});

/// Throws unless a tensor can have this type: no negative size, no overflow, no excessive rank.
void validate(const TensorType& type);
std::int64_t byte_size(const TensorType& type);

/// An uninitialised tensor with the given gap-free strides.
Tensor empty_strided(const TensorType& type, const Ints& strides, Device device = {});
/// `tensor` if it has these gap-free strides, otherwise a copy that does.
Tensor with_strides(const Tensor& tensor, const Ints& strides, int threads);
/// `tensor` if it is on that device, otherwise a row-major copy of which no observer hears.
Tensor on_device(const Tensor& tensor, Device device);
inline Tensor on_cpu(const Tensor& tensor) { return on_device(tensor, {}); }
/// Row-major, and on the CPU.
inline Tensor dense_on_cpu(const Tensor& tensor) { return on_cpu(tensor).contiguous(); }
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

struct Residence;

/// What makes a tensor a Parameter: graphs read its memory in each run, and may write to it.
struct Variable {
  std::string name;
  bool requires_grad = true;
  /// Gives the first value, if the tensor has no memory yet.
  std::function<Tensor()> initialize{};
  /// Where it lies in a job and, while the ranks have it in pieces, how it gets a new value.
  std::shared_ptr<Residence> residence{};
  std::function<void(const Tensor&)> assign_to_piece{};
};

/// Moves a variable's elements into `memory`, which has its type. Compiled graphs follow it.
void relocate(const Tensor& variable, const Tensor& memory);
/// Frees a variable's memory. Its next use, by a compiled graph too, calls `initialize`.
void release(const Tensor& variable, std::function<Tensor()> initialize);
/// Counts both.
std::uint64_t relocations();

/// Counts the changes to parameters and cells that can make a traced graph out of date.
std::uint64_t edits();
void note_edit();

/// Lets this thread's gradient tapes follow the copies that no operator makes.
struct CopyObserver {
  void (*cloned)(const Tensor& source, const Tensor& clone);
  /// Called first. `source` is undefined if a compiled graph does the writing.
  void (*overwriting)(const Tensor& target, const Tensor& source);
};
const CopyObserver*& copy_observer();

/// A row-major copy of which no observer hears.
Tensor unobserved_clone(const Tensor& tensor);

struct TensorAccess {
  static Tensor make(TensorImpl impl) {
    Tensor tensor;
    tensor.impl_ = std::make_shared<TensorImpl>(std::move(impl));
    return tensor;
  }
  static TensorImpl& impl(const Tensor& tensor) {
    tensor.impl();  // rejects an undefined tensor
    return *tensor.impl_;
  }
  static std::shared_ptr<TensorImpl>& handle(Tensor& tensor) { return tensor.impl_; }

  static bool is_last_handle(const Tensor& tensor) { return tensor.impl_.use_count() == 1; }
  /// A row-major tensor of `dtype` on the CPU, computed at once even while tracing.
  static Tensor converted(const Tensor& tensor, DType dtype) { return tensor.converted(dtype); }
};

/// A handle that does not keep its tensor alive.
class WeakTensor {
 public:
  explicit WeakTensor(Tensor tensor) : impl_(TensorAccess::handle(tensor)) {}

  /// Undefined if it is gone.
  Tensor lock() const {
    Tensor tensor;
    TensorAccess::handle(tensor) = impl_.lock();
    return tensor;
  }

 private:
  std::weak_ptr<TensorImpl> impl_;
};

/// Whether no other handle or view has its memory.
inline bool is_sole_owner(const Tensor& tensor) {
  return TensorAccess::is_last_handle(tensor) && TensorAccess::impl(tensor).storage.use_count() == 1;
}

inline bool is_variable(const Tensor& tensor) { return TensorAccess::impl(tensor).variable != nullptr; }

}  // namespace engine::detail
