#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "engine/core/error.hpp"

namespace engine::detail {

/// Owns a file descriptor. It is false if the call that should have opened one failed.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (*this) close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

[[noreturn]] inline void fail_with_errno(const std::string& action, int code = errno) {
  throw FileError("cannot " + action + " the file: " + std::generic_category().message(code));
}

}  // namespace engine::detail
