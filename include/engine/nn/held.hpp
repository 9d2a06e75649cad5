#pragma once

#include <concepts>
#include <memory>

#include "engine/core/error.hpp"

namespace engine {

/// A base that lets a Held see whether the object still exists.
class Holdable {
 protected:
  Holdable() = default;
  /// A copy has a life of its own.
  Holdable(const Holdable& /*other*/) noexcept {}
  Holdable& operator=(const Holdable& /*other*/) noexcept { return *this; }
  ~Holdable() = default;

 private:
  template <class T>
  friend class Held;

  std::shared_ptr<void> life_ = std::make_shared<char>();
};

/// An argument that the callee keeps. A temporary is moved in and a shared_ptr is shared. A named object is
/// only referred to, and to use it after its end is a ValueError.
template <class T>
class Held {
 public:
  Held() = default;
  /// Refers to a named object, which the caller must keep alive.
  template <std::derived_from<T> U>
  Held(U& object) : pointer_(std::shared_ptr<void>(), &object), life_(object.Holdable::life_) {}
  /// Takes over a temporary, or an object passed with `std::move`.
  template <std::derived_from<T> U>
  Held(U&& object)
    requires(!std::is_reference_v<U>)
      : Held(std::make_shared<U>(std::forward<U>(object))) {}
  /// Shares ownership of the object.
  template <std::derived_from<T> U>
  Held(std::shared_ptr<U> object) : pointer_(std::move(object)) {
    if (pointer_) life_ = pointer_->Holdable::life_;
  }
  /// Holds the same object as `other`, in the same way, by its base class.
  template <std::derived_from<T> U>
  Held(const Held<U>& other) : pointer_(other.pointer_), life_(other.life_) {}

  /// Whether an object was given, even one that has since been destroyed.
  explicit operator bool() const { return pointer_ != nullptr; }
  /// Whether the object was only referred to, and has been destroyed.
  bool has_ended() const { return pointer_ && life_.expired(); }

  /// The object. Throws ValueError if none was given, or if it has been destroyed.
  T& operator*() const { return *shared(); }
  /// A member of the object. Throws ValueError if none was given, or if it has been destroyed.
  T* operator->() const { return shared().get(); }
  /// A pointer to the object, which owns it only if this Held does. Throws ValueError if there is no object.
  const std::shared_ptr<T>& shared() const {
    if (!pointer_) throw ValueError("a cell, optimizer, metric or callback is missing");
    if (has_ended())
      throw ValueError(
          "a cell, optimizer, metric or callback was given by name and has since been destroyed; hand it "
          "over with std::move or in a shared_ptr");
    return pointer_;
  }

 private:
  template <class U>
  friend class Held;

  std::shared_ptr<T> pointer_;
  std::weak_ptr<void> life_;
};

}  // namespace engine
