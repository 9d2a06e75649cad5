// Each throws a RuntimeError unless its library reports success.
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <nccl.h>
#include <nvrtc.h>

#include "core/fail.hpp"

namespace engine::cuda {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the host's own next check does not find it
  detail::fail<RuntimeError>("CUDA: {}", cudaGetErrorString(status));
}

inline void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) detail::fail<RuntimeError>("NVRTC: {}", nvrtcGetErrorString(status));
}

inline void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    detail::fail<RuntimeError>("cuBLAS: {}", cublasLtGetStatusString(status));
}

inline void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) detail::fail<RuntimeError>("cuDNN: {}", cudnnGetErrorString(status));
}

inline void check(ncclResult_t status) {
  if (status != ncclSuccess) detail::fail<RuntimeError>("NCCL: {}", ncclGetErrorString(status));
}

/// Owns what `create(&handle, arguments...)` makes.
template <class T, class Status, class Create, class... Arguments>
std::shared_ptr<T> owned(Status (*destroy)(T*), Create create, Arguments... arguments) {
  T* handle = nullptr;
  check(create(&handle, arguments...));
  return {handle, destroy};
}

inline std::shared_ptr<CUstream_st> new_stream() {
  return owned(cudaStreamDestroy, cudaStreamCreateWithFlags, cudaStreamNonBlocking);
}

}  // namespace engine::cuda
