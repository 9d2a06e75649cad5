/// @file
/// How errors and recorded nodes learn the file and line of the program's call. Define ENGINE_NO_CALL_SITES
/// to keep them out of a program.
#pragma once

#include <concepts>
#include <cstring>
#include <utility>

#include "engine/core/compiler.hpp"

#ifdef ENGINE_NO_CALL_SITES
#define ENGINE_CALLER_FILE nullptr
#else
/// As a default argument, the caller's file name; null with ENGINE_NO_CALL_SITES.
#define ENGINE_CALLER_FILE ENGINE_THIS_FILE
#endif

namespace engine {
namespace detail {

struct SourceLine {
  const char* file = nullptr;
  int line = 0;
};

SourceLine& current_source_line() noexcept;

/// Makes its line this thread's current one. As a parameter, it does so to the end of the caller's statement.
class CallSite {
 public:
  CallSite() = default;
  CallSite(const char* file, int line) : is_active_(is_in_program(file)) {
    if (is_active_) outer_ = std::exchange(current_source_line(), {file, line});
  }
  CallSite(const CallSite& /*other*/) {}
  CallSite& operator=(const CallSite&) = delete;
  ~CallSite() {
    if (is_active_) current_source_line() = outer_;
  }

  static CallSite here(const char* file = ENGINE_CALLER_FILE, int line = ENGINE_THIS_LINE) {
    return {file, line};
  }

 private:
  /// Our templates and the standard library's also call operators. The compiler folds this.
  static bool is_in_program(const char* file) {
    return file != nullptr && std::strstr(file, "/c++/") == nullptr &&
           std::strstr(file, "include/engine/") == nullptr;
  }

  bool is_active_ = false;
  SourceLine outer_;
};

}  // namespace detail

/// A parameter type that takes whatever a T takes, and notes the caller's file and line for error messages.
/// Read `Located<Tensor>` in a signature as `Tensor`. Do not use it for variables.
template <class T>
class Located : public T {
 public:
  /// Converts `value` to a T. The compiler fills in `file` and `line`.
  template <class From>
    requires(!std::same_as<std::remove_cvref_t<From>, Located> && std::convertible_to<From, T>)
  Located(From&& value, const char* file = ENGINE_CALLER_FILE, int line = ENGINE_THIS_LINE)
      : T(converted<From>(value)), site_(file, line) {}

 private:
  template <class From>
  static T converted(From& value) {
    return std::forward<From>(value);
  }

  detail::CallSite site_;
};

namespace detail {

template <class T>
struct Unlocated {
  using Type = T;
};
template <class T>
struct Unlocated<Located<T>> {
  using Type = T;
};

}  // namespace detail
}  // namespace engine
