#include "core/streams.hpp"

#include <map>
#include <mutex>

#include "core/fail.hpp"

namespace engine {
namespace detail {
namespace {

struct IdleStreams {
  std::mutex mutex;
  std::multimap<DeviceDriver*, std::unique_ptr<Stream>> by_driver;
};

/// Never destroyed: the device's own library may have been unloaded by then.
IdleStreams& idle() {
  static auto* const streams = new IdleStreams();
  return *streams;
}

}  // namespace

BorrowedStream::BorrowedStream(Device device, void* native) : device_(device) {
  {
    const std::scoped_lock lock(idle().mutex);
    if (auto entry = idle().by_driver.extract(device.driver())) stream_ = std::move(entry.mapped());
  }
  if (!stream_) stream_ = device.driver()->make_stream();
  stream_->use(native);
}

BorrowedStream::~BorrowedStream() {
  const std::scoped_lock lock(idle().mutex);
  try {
    idle().by_driver.emplace(device_.driver(), std::move(stream_));
  } catch (const std::bad_alloc&) {
    // The next user makes another.
  }
}

}  // namespace detail

std::string to_string(const Device& device) {
  return device.is_cpu() ? "cpu" : fmt::format("{}:{}", device.driver()->backend, device.driver()->number);
}

}  // namespace engine
