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
/// Each thread of an elementwise kernel has this many loads in flight.
inline constexpr int map_unroll = 4;

/// Divides numbers below 2^63 by multiplying, after Granlund and Montgomery.
struct Divisor {
  HOST_DEVICE int64 quotient(int64 n) const {
    const auto high =
        static_cast<uint64>(static_cast<__uint128_t>(static_cast<uint64>(n)) * multiplier >> 64);
    return static_cast<int64>((high + n) >> shift);
  }

  int64 value;
  uint64 multiplier;
  int64 shift;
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
    ensure,  // `value` is the address of the message
  };

  Kind kind;
  int64 value;
  int64 low;
  int64 high;
};

inline constexpr int max_batch_calls = 32;
inline constexpr int max_batch_bytes = 4096;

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
