// What each function of the C API does at its border.
#pragma once

#include <span>

#include "core/fail.hpp"
#include "engine/core/file_access.hpp"
#include "engine/core/tensor.hpp"
#include "engine/engine.h"

namespace engine::detail::c_api {

/// Keeps the exception that is being handled for engine_last_error().
engine_status note_failure(const std::exception& error);

template <class Body>
engine_status guarded(const Body& body) {
  try {
    body();
    return ENGINE_OK;
  } catch (const std::exception& error) {
    return note_failure(error);
  }
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) fail("'{}' is null", name);
  return pointer;
}

template <class T>
std::span<T> array(T* first, std::size_t count, const char* name) {
  return {count == 0 ? first : given(first, name), count};
}

inline std::filesystem::path given_path(const char* path) { return path_from_utf8(given(path, "path")); }

/// A view of the caller's elements.
Tensor wrapped(const engine_tensor& tensor);

}  // namespace engine::detail::c_api
