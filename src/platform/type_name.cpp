#include <cxxabi.h>

#include <cstdlib>
#include <memory>

#include "platform/process.hpp"

namespace engine::detail {

std::string type_name(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  return demangled ? demangled.get() : type.name();
}

}  // namespace engine::detail
