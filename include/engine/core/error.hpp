#pragma once

#include <cstddef>
#include <exception>
#include <string>
#include <string_view>

namespace engine {

/// The base of every exception that the library throws.
class Error : public std::exception {
 public:
  /// An error with this message. During an operator call, the caller's file and line are appended.
  explicit Error(std::string message);
  const char* what() const noexcept override { return message_.c_str(); }

  /// Prefixes the message with where the failure happened, for a handler that then rethrows.
  /// Of a deep stack of places, only the innermost ones and the outermost are kept.
  void add_context(std::string_view context);

 private:
  std::string message_;
  std::size_t contexts_ = 0;
  std::size_t outermost_length_ = 0;
};

/// A wrong shape, attribute or other value.
struct ValueError : Error {
  using Error::Error;
};

/// A wrong element type, or a wrong kind or number of arguments.
struct TypeError : Error {
  using Error::Error;
};

/// An index outside its range.
struct IndexError : Error {
  using Error::Error;
};

/// A name that is malformed, taken or unknown.
struct KeyError : Error {
  using Error::Error;
};

/// A failure that no single argument explains.
struct RuntimeError : Error {
  using Error::Error;
};

/// There is no memory for a tensor, or the limit is reached. When `operator new` fails, its std::bad_alloc
/// comes through.
struct MemoryError : RuntimeError {
  using RuntimeError::RuntimeError;
};

/// A run was stopped by the token or the deadline of a CancelScope.
struct CancelledError : RuntimeError {
  using RuntimeError::RuntimeError;
};

/// A file that cannot be read or written, or whose content is malformed.
struct FileError : ValueError {
  using ValueError::ValueError;
};

/// A valid model that needs something the library does not have.
struct UnsupportedError : Error {
  using Error::Error;
};

}  // namespace engine
