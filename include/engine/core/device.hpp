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
  /// Opens "cpu", or a linked backend's device with an optional number, as in "cuda:1". Throws ValueError if
  /// no such backend is linked, and RuntimeError if the machine has no such device.
  Device(const std::string& name);
  /// Lets a literal such as "cuda:1" stand for a device, as in `x.to("cuda:1")`.
  Device(const char* name) : Device(std::string(name)) {}

  /// Whether the elements are in the host's memory, where the program can read them directly.
  bool is_cpu() const { return driver_ == nullptr; }
  /// "cpu", or the name of the device's backend, such as "cuda".
  std::string_view kind() const;
  /// Which of its backend's devices this is: 1 for "cuda:1", and 0 for the CPU.
  int number() const;

  /// Not for programs: the library's own backends make their devices with it.
  explicit Device(detail::DeviceDriver& driver) : driver_(&driver) {}
  /// Not for programs: the driver that the library's own backends use, or null for the CPU.
  detail::DeviceDriver* driver() const { return driver_; }

  friend bool operator==(const Device&, const Device&) = default;

 private:
  detail::DeviceDriver* driver_ = nullptr;
};

/// The device's name: "cpu", "cuda:0" and so on.
std::string to_string(const Device& device);

}  // namespace engine
