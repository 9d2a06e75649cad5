// What a backend gives for a device with memory of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "engine/core/small_vector.hpp"

namespace engine::detail {

/// A queue of work that a device does in order, while the host goes on. One thread uses it at a time.
class Stream {
 public:
  using Work = std::function<void()>;

  virtual ~Stream() = default;

  /// Queues all further work on the host's own stream or, if that is null, on one of the driver's.
  virtual void use(void* native) = 0;

  /// The host's memory is free again when this returns.
  virtual void upload(const void* from, void* to, std::int64_t bytes) = 0;
  /// Ends with `wait`.
  virtual void download(const void* from, void* to, std::int64_t bytes) = 0;
  /// Within the device. Strides count elements.
  virtual void copy(const Ints& sizes, std::int64_t element_size, const void* from, const Ints& from_strides,
                    void* to, const Ints& to_strides) = 0;

  /// Up to the matching `end_guard`, kernels do nothing unless this bool in the device's memory is true.
  virtual void guard(const void* condition) = 0;
  virtual void end_guard() = 0;
  /// Calls `launch`, whose kernels do not depend on each other and may be joined.
  virtual void together(const Work& launch) = 0;
  /// Calls `launch` but runs nothing. Each call of the result queues the same work on this stream. The
  /// result is empty if the work could not be recorded.
  virtual Work record(const Work& launch) = 0;

  /// Returns when all is done. Throws if a kernel has found an error, such as an index out of range.
  virtual void wait() = 0;
  /// Waits, and forgets errors and guards.
  virtual void abandon() noexcept = 0;
};

/// One device. It lives until the process ends, and any thread may use it.
class DeviceDriver {
 public:
  static constexpr std::int64_t alignment = 256;

  DeviceDriver(std::string backend_name, int device_number)
      : backend(std::move(backend_name)), number(device_number) {}
  virtual ~DeviceDriver() = default;

  /// Throws MemoryError if there is not enough. The engine frees only what no stream still uses.
  virtual std::shared_ptr<void> allocate(std::int64_t bytes) = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;

  const std::string backend;
  const int number;
};

}  // namespace engine::detail
