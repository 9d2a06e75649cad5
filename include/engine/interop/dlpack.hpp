// Exchanges tensors with any DLPack library, without copying. It needs DLPack 0.6 or later.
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

}  // namespace detail

/// The receiver must call its `deleter`. Until then it keeps the elements alive.
inline DLManagedTensor* to_dlpack(const Tensor& tensor) {
  struct Export {
    Tensor tensor;
    Ints sizes = tensor.shape().sizes();
    Ints strides = tensor.strides();
    DLManagedTensor managed{
        {tensor.data(), detail::dlpack_device(tensor.device()), static_cast<int>(sizes.size()),
         detail::dlpack_type(tensor.dtype()), sizes.data(), strides.data(), 0},
        this,
        [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); }};
  };
  return &(new Export{tensor})->managed;
}

/// Takes ownership, also if it throws: the `deleter` runs when the last tensor on these elements ends.
inline Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) throw ValueError("the DLManagedTensor is null");
  const std::shared_ptr<DLManagedTensor> owner(managed, [](DLManagedTensor* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  const DLTensor& source = managed->dl_tensor;
  if (source.ndim < 0 || (source.ndim > 0 && source.shape == nullptr))
    throw ValueError("the DLTensor has no valid shape");
  void* first = source.data == nullptr ? nullptr : static_cast<char*>(source.data) + source.byte_offset;
  return Tensor::wrap(first, detail::dtype_from(source.dtype), Ints(source.shape, source.shape + source.ndim),
                      source.strides == nullptr ? Ints() : Ints(source.strides, source.strides + source.ndim),
                      owner, detail::device_from(source.device));
}

}  // namespace engine
