#pragma once

#include <atomic>
#include <cstdint>

namespace engine::detail {

/// How far the random operators that have a seed of their own have drawn. Each session has one, so its runs
/// draw new numbers, and another session draws the same again.
class SeededStream {
 public:
  /// Gives a stream to the kernels that this thread runs, unless an enclosing scope has.
  class Scope {
   public:
    explicit Scope(SeededStream& stream);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    SeededStream* outer_;
  };

  /// The generator's state for `count` numbers. A negative seed draws from the process's stream instead.
  static std::uint64_t reserve(std::int64_t seed, std::int64_t count);

 private:
  std::atomic<std::int64_t> drawn_ = 0;
};

}  // namespace engine::detail
