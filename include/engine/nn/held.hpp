#pragma once

#include <concepts>
#include <memory>

#include "engine/core/error.hpp"

namespace engine {

/// An argument that the callee keeps. A temporary is moved in and a shared_ptr is shared; a named object is
/// only referred to, and must outlive the callee.
template <class T>
class Held {
 public:
  Held() = default;
  template <std::derived_from<T> U>
  Held(U& object) : pointer_(std::shared_ptr<void>(), &object) {}
  template <std::derived_from<T> U>
  Held(U&& object)
    requires(!std::is_reference_v<U>)
      : pointer_(std::make_shared<U>(std::forward<U>(object))) {}
  template <std::derived_from<T> U>
  Held(std::shared_ptr<U> object) : pointer_(std::move(object)) {}

  explicit operator bool() const { return pointer_ != nullptr; }
  T& operator*() const { return *shared(); }
  T* operator->() const { return shared().get(); }
  const std::shared_ptr<T>& shared() const {
    if (!pointer_) throw ValueError("a cell, optimizer, metric or callback is missing");
    return pointer_;
  }

 private:
  std::shared_ptr<T> pointer_;
};

}  // namespace engine
