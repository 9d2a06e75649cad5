#pragma once

#include "core/device_driver.hpp"
#include "engine/core/device.hpp"

namespace engine::detail {

/// A stream for one user at a time. Making one is slow, so it is kept for the next.
class BorrowedStream {
 public:
  /// One that wraps the host's `native` stream is not kept.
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
  bool is_kept_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace engine::detail
