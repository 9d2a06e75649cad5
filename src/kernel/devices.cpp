// Finds a device by its name.
#include <charconv>

#include "core/device_driver.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "engine/graph/backend.hpp"

namespace engine {

using namespace detail;

Device::Device(const std::string& name) {
  const std::string text = lower_case(name);
  if (text == "cpu") return;
  const std::size_t colon = text.find(':');
  std::optional<int> number;
  if (colon != std::string::npos) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, number.emplace());
    if (error != std::errc() || stop != end || *number < 0)
      fail("a device's number must be 0 or more, as in 'cuda:1'; got '{}'", name);
  }
  std::string known = "cpu";
  for (const Backend& backend : linked_backends()) {
    if (backend.open_device == nullptr) continue;
    if (backend.name == text.substr(0, colon)) {
      driver_ = &backend.open_device(number);
      return;
    }
    known += ", " + backend.name;
  }
  fail("no backend for the device '{}' is linked into this program; it has {}", name, known);
}

std::string_view Device::kind() const { return is_cpu() ? std::string_view("cpu") : driver_->backend; }

int Device::number() const { return is_cpu() ? 0 : driver_->number; }

}  // namespace engine
