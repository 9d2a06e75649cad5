#pragma once

#include "core/device_driver.hpp"
#include "engine/core/device.hpp"

namespace engine::detail {

/// A stream for one user at a time, which is then kept for the next. Making one is slow, and destroying one
/// would wait for the whole device and so break what another thread is recording.
class BorrowedStream {
 public:
  explicit BorrowedStream(Device device, void* native = nullptr);
  BorrowedStream(const BorrowedStream&) = delete;
  BorrowedStream& operator=(const BorrowedStream&) = delete;
  ~BorrowedStream();

  Stream& operator*() const { return *stream_; }

  /// Calls `queue(stream)` and waits. Whatever fails, the device is done with all memory afterwards.
  template <class Queue>
  void run(const Queue& queue) const {
    try {
      queue(*stream_);
      stream_->wait();
    } catch (...) {
      stream_->abandon();
      throw;
    }
  }

 private:
  Device device_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace engine::detail
