#include "cuda/gpu.hpp"

#include <cstdlib>

#include "cuda/stream.hpp"

namespace engine::cuda {

using detail::fail;

namespace {

int count_gpus() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  if (driver == 0) fail<RuntimeError>("cannot use a GPU: this machine has no NVIDIA driver");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    fail<RuntimeError>(
        "cannot use a GPU: the NVIDIA driver is for CUDA {}.{}, and this program needs {}.0; update it",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status != cudaErrorNoDevice) check(status);
  if (count == 0)
    fail<RuntimeError>("cannot use a GPU: the NVIDIA driver finds none; see also CUDA_VISIBLE_DEVICES");
  return count;
}

int rank_on_this_machine() {
  const char* text = std::getenv("OMPI_COMM_WORLD_LOCAL_RANK");
  return text == nullptr ? 0 : std::max(std::atoi(text), 0);
}

}  // namespace

DeviceDriver& Gpu::open(std::optional<int> wanted) {
  const int count = count_gpus();
  const int chosen = wanted.value_or(rank_on_this_machine() % count);
  if (chosen >= count) fail<RuntimeError>("there is no cuda:{}; this process sees {} GPU(s)", chosen, count);

  static std::mutex mutex;
  static auto* const opened = new std::map<int, Gpu*>();  // tensors may outlive any destructor
  const std::scoped_lock lock(mutex);
  Gpu*& gpu = (*opened)[chosen];
  if (gpu == nullptr) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, chosen));
    gpu = new Gpu(chosen, properties);
  }
  return *gpu;
}

Gpu::Gpu(int device_number, const cudaDeviceProp& properties)
    : DeviceDriver("cuda", device_number),
      identity(properties.uuid),
      kernels(10 * properties.major + properties.minor, DiskCache::default_folder()) {
  select();
  // Its own pool keeps freed memory for the next tensor, and leaves the host's default one as it is.
  cudaMemPoolProps pool{};
  pool.allocType = cudaMemAllocationTypePinned;
  pool.location = {cudaMemLocationTypeDevice, number};
  check(cudaMemPoolCreate(&pool_, &pool));
  std::uint64_t keeps = UINT64_MAX;
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keeps));
  check(cudaStreamCreateWithFlags(&allocations_, cudaStreamNonBlocking));
}

std::shared_ptr<void> Gpu::allocate_on(cudaStream_t stream, std::int64_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&memory, bytes, pool_, stream);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail<MemoryError>("out of memory on cuda:{}: cannot allocate {} bytes", number, bytes);
  }
  check(status);
  return {memory, [stream](void* block) { cudaFreeAsync(block, stream); }};
}

std::shared_ptr<void> Gpu::allocate(std::int64_t bytes) {
  select();
  std::shared_ptr<void> memory = allocate_on(allocations_, bytes);
  check(cudaStreamSynchronize(allocations_));  // now any stream may use it
  return memory;
}

std::unique_ptr<Stream> Gpu::make_stream() {
  select();
  return std::make_unique<GpuStream>(*this);
}

cublasLtHandle_t Gpu::blas() {
  std::call_once(has_blas_, [&] {
    select();
    check(cublasLtCreate(&blas_));
  });
  return blas_;
}

}  // namespace engine::cuda
