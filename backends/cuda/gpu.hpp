#pragma once

#include <optional>

#include "core/device_driver.hpp"
#include "cuda/compiler.hpp"
#include "cuda/errors.hpp"
#include "engine/graph/kernel.hpp"

namespace engine::cuda {

using detail::DeviceDriver;
using detail::Launch;
using detail::Stream;

class Gpu final : public DeviceDriver {
 public:
  /// Without a number, the ranks on a machine take its GPUs in turn.
  static DeviceDriver& open(std::optional<int> number);
  static Gpu& of(const KernelRequest& request) { return static_cast<Gpu&>(*request.device.driver()); }

  std::shared_ptr<void> allocate(std::int64_t bytes) override;
  std::unique_ptr<Stream> make_stream() override;

  /// Makes it this thread's current device.
  void select() const { check(cudaSetDevice(number)); }
  /// Memory for the work that is queued on `stream` while the result lives.
  std::shared_ptr<void> allocate_on(cudaStream_t stream, std::int64_t bytes);
  cublasLtHandle_t blas();

  const cudaUUID_t identity;
  KernelCache kernels;

 private:
  Gpu(int device_number, const cudaDeviceProp& properties);

  cudaMemPool_t pool_ = nullptr;
  cudaStream_t allocations_ = nullptr;
  std::once_flag has_blas_;
  cublasLtHandle_t blas_ = nullptr;
};

}  // namespace engine::cuda
