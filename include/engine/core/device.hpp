#pragma once

#include <string>
#include <string_view>

namespace engine {

namespace detail {
class DeviceDriver;
}

/// Where a tensor's elements lie, and where operators on it run.
class Device {
 public:
  /// The CPU.
  Device() = default;
  /// "cpu", or a linked backend's name with an optional number, as in "cuda:1". Throws ValueError if no such
  /// backend is linked, and RuntimeError if the machine has no such device.
  Device(const std::string& name);
  Device(const char* name) : Device(std::string(name)) {}

  bool is_cpu() const { return driver_ == nullptr; }
  /// "cpu", or the name of its backend.
  std::string_view kind() const;
  /// 0 for the CPU.
  int number() const;

  // For the library's own backends.
  explicit Device(detail::DeviceDriver& driver) : driver_(&driver) {}
  detail::DeviceDriver* driver() const { return driver_; }

  friend bool operator==(const Device&, const Device&) = default;

 private:
  detail::DeviceDriver* driver_ = nullptr;
};

/// "cpu", "cuda:0" and so on.
std::string to_string(const Device& device);

}  // namespace engine
