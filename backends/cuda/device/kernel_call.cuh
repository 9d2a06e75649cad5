// What the host and the kernels agree on. NVRTC has no standard library, so these headers use none.
#pragma once

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif

namespace engine::cuda {

using int64 = long;
using uint64 = unsigned long;
static_assert(sizeof(int64) == 8);

inline constexpr int block_size = 256;
inline constexpr int warp_size = 32;
/// The side of the square that a block transposes, and of the one that it computes of a product.
inline constexpr int transpose_tile = 32;
inline constexpr int product_tile = 64;
/// A thread reads so many neighbours at once where it goes along the depth of a product.
inline constexpr int depth_run = 8;

/// Divides numbers that are not negative by multiplying, after Granlund and Montgomery.
struct Divisor {
  /// For a `value` below 2^31.
  HOST_DEVICE int quotient(int n) const {
    const auto narrow = static_cast<unsigned>(multiplier >> 32) + 1;
    const auto high = static_cast<unsigned>(static_cast<uint64>(static_cast<unsigned>(n)) * narrow >> 32);
    return static_cast<int>((high + n) >> static_cast<int>(shift));
  }
  HOST_DEVICE int64 quotient(int64 n) const {
    const auto high =
        static_cast<uint64>(static_cast<__uint128_t>(static_cast<uint64>(n)) * multiplier >> 64);
    return static_cast<int64>((high + n) >> shift);
  }

  int64 value;
  uint64 multiplier;
  int64 shift;
};

/// What is sorted. No two entries of a row have one position, which breaks ties.
struct Ranked {
  uint64 key;
  int64 position;
};

/// In the device's memory. Kernels do nothing unless both are 0.
struct Status {
  unsigned shut_guards;
  unsigned has_failed;
};

/// In the host's memory: the first error that a kernel found.
struct Failure {
  enum Kind : int64 {
    none,
    index,  // it is `value`, and not in [low, high)
    zero_divisor,
    negative_size,  // it is `value`
    ensure,         // `value` is the address of the message
  };

  Kind kind;
  int64 value;
  int64 low;
  int64 high;
};

inline constexpr int max_batch_calls = 32;
/// Half of what CUDA allows. A launch copies only as much as its type of kernel call can fill.
inline constexpr int max_batch_bytes = 16 << 10;

/// A launch does several kernel calls of one type, which follow this in its only argument.
struct BatchHeader {
  Status* status;
  Failure* failure;
  unsigned ends[max_batch_calls];  // of each kernel call's blocks
};

HOST_DEVICE constexpr int64 calls_per_batch(int64 call_bytes) {
  const int64 fitting = (max_batch_bytes - static_cast<int64>(sizeof(BatchHeader))) / call_bytes;
  return fitting < max_batch_calls ? fitting : max_batch_calls;
}

}  // namespace engine::cuda
