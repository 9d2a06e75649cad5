/// @file
/// Exchanges tensors with any DLPack library, without copying. It needs DLPack 0.6 or later.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <string>

#include "engine/core/error.hpp"
#include "engine/core/tensor.hpp"

namespace engine {
namespace detail {

inline DLDataType dlpack_type(DType dtype) {
  constexpr int bool_code = 6;  // kDLBool, since DLPack 0.8
  const int code = dtype == DType::boolean    ? bool_code
                   : dtype == DType::bfloat16 ? kDLBfloat
                   : is_floating(dtype)       ? kDLFloat
                   : is_unsigned(dtype)       ? kDLUInt
                                              : kDLInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

inline DType dtype_from(DLDataType type) {
  for (int number = 0; number <= static_cast<int>(DType::float64); ++number) {
    const DLDataType ours = dlpack_type(static_cast<DType>(number));
    if (ours.code == type.code && ours.bits == type.bits && type.lanes == 1)
      return static_cast<DType>(number);
  }
  throw TypeError("no dtype has DLPack's code " + std::to_string(type.code) + " with " +
                  std::to_string(type.bits) + " bits and " + std::to_string(type.lanes) + " lanes");
}

inline DLDevice dlpack_device(Device device) {
  if (device.is_cpu()) return {kDLCPU, 0};
  return {device.kind() == "cuda" ? kDLCUDA : kDLExtDev, device.number()};
}

inline Device device_from(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return {};
  if (device.device_type == kDLCUDA) return "cuda:" + std::to_string(device.device_id);
  throw UnsupportedError("DLPack's device type " + std::to_string(device.device_type) + " is not supported");
}

template <class Managed>
Managed* export_as(const Tensor& tensor) {
  struct Export {
    Tensor tensor;
    Ints sizes = tensor.shape().sizes();
    Ints strides = tensor.strides();
    Managed managed{};
  };
  auto owner = std::unique_ptr<Export>(new Export{tensor});
  owner->managed.dl_tensor = {tensor.data(),
                              dlpack_device(tensor.device()),
                              static_cast<int>(tensor.rank()),
                              dlpack_type(tensor.dtype()),
                              owner->sizes.data(),
                              owner->strides.data(),
                              0};
  owner->managed.manager_ctx = owner.get();
  owner->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  return &owner.release()->managed;
}

template <class Managed>
std::shared_ptr<Managed> take_over(Managed* managed) {
  if (managed == nullptr) throw ValueError("the DLPack tensor is null");
  return {managed, [](Managed* self) {
            if (self->deleter != nullptr) self->deleter(self);
          }};
}

inline Tensor wrap_dlpack(const DLTensor& source, std::shared_ptr<void> owner) {
  if (source.ndim < 0 || (source.ndim > 0 && source.shape == nullptr))
    throw ValueError("the DLTensor has no valid shape");
  void* first = source.data == nullptr ? nullptr : static_cast<char*>(source.data) + source.byte_offset;
  return Tensor::wrap(first, dtype_from(source.dtype), Ints(source.shape, source.shape + source.ndim),
                      source.strides == nullptr ? Ints() : Ints(source.strides, source.strides + source.ndim),
                      std::move(owner), device_from(source.device));
}

}  // namespace detail

/// Exports a tensor without copying. The receiver must call the result's `deleter`; until then the elements
/// stay alive. DLManagedTensor has no read-only flag, so a read-only tensor is copied.
inline DLManagedTensor* to_dlpack(const Tensor& tensor) {
  return detail::export_as<DLManagedTensor>(tensor.is_read_only() ? tensor.clone() : tensor);
}

/// Imports a tensor without copying. It takes ownership, also if it throws: the `deleter` runs when the last
/// tensor on these elements ends.
inline Tensor from_dlpack(DLManagedTensor* managed) {
  const auto owner = detail::take_over(managed);
  return detail::wrap_dlpack(managed->dl_tensor, owner);
}

#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MAJOR_VERSION == 1

/// Exports a tensor for DLPack 1, with its read-only flag. The receiver must call its `deleter`.
inline DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor) {
  auto* managed = detail::export_as<DLManagedTensorVersioned>(tensor);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = tensor.is_read_only() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  return managed;
}

/// Imports a DLPack 1 tensor, and keeps its read-only flag. It takes ownership, also if it throws.
inline Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  const auto owner = detail::take_over(managed);
  // Another major version may lay out all but the deleter differently.
  if (managed->version.major != DLPACK_MAJOR_VERSION)
    throw UnsupportedError("DLPack " + std::to_string(managed->version.major) + " is not supported");
  const Tensor tensor = detail::wrap_dlpack(managed->dl_tensor, owner);
  return (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0 ? tensor.read_only() : tensor;
}
#endif

}  // namespace engine
