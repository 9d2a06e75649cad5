#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <utility>
#include <vector>

#include "engine/core/compiler.hpp"

namespace engine {

/// A vector that allocates only beyond N elements, which keeps shapes off the heap.
template <class T, std::size_t N = 6>
class SmallVector {
 public:
  /// The element type, for standard algorithms and inserters.
  using value_type = T;

  SmallVector() = default;
  /// Copies the items of a braced list, as in `Ints{2, 3}`.
  SmallVector(std::initializer_list<T> items) : SmallVector(items.begin(), items.end()) {}
  /// Copies the items of a `std::vector`.
  SmallVector(const std::vector<T>& items) : SmallVector(items.begin(), items.end()) {}
  /// `count` copies of `item`.
  explicit SmallVector(std::size_t count, const T& item = T()) {
    while (size_ < count) push_back(item);
  }
  /// Copies the range [first, last).
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  SmallVector(const SmallVector&) = default;
  SmallVector& operator=(const SmallVector&) = default;
  SmallVector(SmallVector&& other) noexcept { *this = std::move(other); }
  SmallVector& operator=(SmallVector&& other) noexcept {
    local_ = std::move(other.local_);
    spilled_.swap(other.spilled_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }
  ~SmallVector() = default;

  ///@{
  /// @brief Behaves as the member of `std::vector` with this name. No index is checked.
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return size_ <= N ? local_.data() : spilled_.data(); }
  const T* data() const { return size_ <= N ? local_.data() : spilled_.data(); }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }
  T& operator[](std::size_t i) { return data()[i]; }
  const T& operator[](std::size_t i) const { return data()[i]; }
  T& back() { return data()[size_ - 1]; }
  const T& back() const { return data()[size_ - 1]; }
  ///@}

  /// Appends an item, which may invalidate pointers to the others.
  void push_back(T item) {
    if (size_ < N) {
      local_[size_] = std::move(item);
    } else {
      spill(std::move(item));
    }
    ++size_;
  }
  /// Removes the last item, which must exist. Pointers to the others may become invalid.
  void pop_back() {
    if (size_ > N) spilled_.pop_back();
    if (size_ == N + 1) std::copy_n(spilled_.begin(), N, local_.begin());
    --size_;
  }
  /// Inserts an item before the one at index `position`.
  void insert(std::size_t position, T item) {
    push_back(std::move(item));
    for (std::size_t i = size_ - 1; i > position; --i) std::swap((*this)[i], (*this)[i - 1]);
  }
  /// Removes the item at index `position`.
  void erase(std::size_t position) {
    for (std::size_t i = position + 1; i < size_; ++i) (*this)[i - 1] = std::move((*this)[i]);
    pop_back();
  }

  /// Whether both have equal items in the same order.
  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (std::size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  ENGINE_NOINLINE void spill(T item) {
    if (size_ == N) spilled_.assign(local_.begin(), local_.end());
    spilled_.push_back(std::move(item));
  }

  std::array<T, N> local_{};
  std::vector<T> spilled_;
  std::size_t size_ = 0;
};

/// Sizes, strides or axes.
using Ints = SmallVector<std::int64_t>;

}  // namespace engine
