#pragma once

#include <string>

namespace engine {

class DeviceDriver;

/// Where a tensor's elements lie, and where operators on it run.
class Device {
 public:
  /// The CPU.
  Device() = default;
  /// "cpu", or a linked backend's name with an optional number, as in "cuda:1". Throws ValueError if no such
  /// backend is linked, and RuntimeError if the machine has no such device.
  Device(const std::string& name);
  Device(const char* name) : Device(std::string(name)) {}
  explicit Device(DeviceDriver& driver) : driver_(&driver) {}

  bool is_cpu() const { return driver_ == nullptr; }
  /// Null for the CPU.
  DeviceDriver* driver() const { return driver_; }

  friend bool operator==(const Device&, const Device&) = default;

 private:
  DeviceDriver* driver_ = nullptr;
};

/// "cpu", "cuda:0" and so on.
std::string to_string(const Device& device);

}  // namespace engine
