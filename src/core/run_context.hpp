#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>

namespace engine::detail {

class Stacks;

/// How many numbers the random operators that have a seed of their own have drawn. Each session counts its
/// own, so its runs draw new numbers, and another session draws the same again.
using DrawCount = std::atomic<std::int64_t>;

/// What the library's own kernels keep from call to call. It belongs to a session, or to eager calls.
struct RunContext {
  Stacks* stacks = nullptr;
  DrawCount* draws = nullptr;
  const std::filesystem::path* print_file = nullptr;  // null for the log

  /// The generator's state for `count` numbers. A negative seed draws from the process's stream.
  std::uint64_t reserve_draws(std::int64_t seed, std::int64_t count) const;
};

}  // namespace engine::detail
