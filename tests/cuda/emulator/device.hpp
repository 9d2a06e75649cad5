// What the emulated libraries share.
#pragma once

#include <cuda_runtime_api.h>

#include <bit>
#include <engine/core/dtype.hpp>
#include <functional>
#include <mutex>
#include <source_location>
#include <utility>

#include "cuda/emulator/emulator.hpp"

namespace emulator {

/// The most blocks along a grid's second or third axis, where the libraries put a batch.
inline constexpr int max_grid_side = 65535;

using Work = std::function<void()>;

[[nodiscard]] std::unique_lock<std::recursive_mutex> lock();
void require(bool holds, const char* rule, std::source_location where = std::source_location::current());

/// Only queued work can reach device memory.
void enqueue(cudaStream_t stream, Work work);
/// The same for a kernel or a library's call, which is counted.
void launch(cudaStream_t stream, Work work);
void drain(cudaStream_t stream);
bool is_capturing(cudaStream_t stream);
/// What `cudnnDestroy` and `cudaFreeHost` do.
void wait_for_device();
/// While a stream waits for another rank, it may do so for ever. One that `stalls` does.
void set_waits_for_peer(cudaStream_t stream, bool waits, bool stalls = false);

void open_memory(bool is_open);
/// Whether these bytes lie in one allocation.
bool is_on_device(const void* address, std::size_t bytes);
bool is_pinned(const void* address, std::size_t bytes);

inline bool is_aligned(const void* address, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(address) % alignment == 0;
}

/// Floating elements in device memory.
struct Array {
  double operator[](std::int64_t index) const {
    return engine::dispatch_floating(
        dtype, [&]<class T>() { return engine::convert<double>(static_cast<const T*>(data)[index]); });
  }

  /// As the libraries store a result: with a `beta` of 0, the old value is not read.
  void blend(std::int64_t index, double value, double beta = 0) const {
    engine::dispatch_floating(dtype, [&]<class T>() {
      static_cast<T*>(const_cast<void*>(data))[index] =
          engine::convert<T>(beta == 0 ? value : value + beta * (*this)[index]);
    });
  }

  /// Reads one of the factors that go with such an array.
  double factor(const void* address) const {
    return dtype == engine::DType::float64 ? *static_cast<const double*>(address)
                                           : *static_cast<const float*>(address);
  }

  bool holds(std::int64_t count) const { return is_on_device(data, count * size_of(dtype)); }

  const void* data;
  engine::DType dtype;
};

/// Keeps 10 bits of the fraction, as tensor cores do with float32.
inline double as_tf32(double value) {
  return std::bit_cast<double>((std::bit_cast<std::uint64_t>(value) + (1ULL << 41)) & ~((1ULL << 42) - 1));
}

}  // namespace emulator
