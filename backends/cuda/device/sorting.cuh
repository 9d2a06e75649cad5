// A merge sort in which each entry finds its own place, so no thread waits for another.
#pragma once

#include "threads.cuh"

namespace engine::cuda {

/// An integer that sorts as the value does, with NaN last.
template <class T>
HOST_DEVICE uint64 sort_key(T value) {
  constexpr uint64 sign = 1UL << 63;
  if constexpr (is_real<T>) {
    const auto bits = bit_cast<uint64>(value == 0 ? 0.0 : static_cast<double>(value));
    return value != value ? ~0UL : bits < sign ? bits + sign : ~bits;
  } else {
    return static_cast<uint64>(value) ^ (is_signed<T> ? sign : 0);
  }
}

HOST_DEVICE inline int64 entries_before(const Ranked& entry, const Ranked* sorted, int64 count) {
  int64 low = 0;
  while (low < count) {
    const int64 middle = (low + count) / 2;
    const Ranked other = sorted[middle];
    if (other.key < entry.key || (other.key == entry.key && other.position < entry.position)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

/// Within each row, merges sorted runs of one length into runs of another. Both are powers of two.
struct Merge {
  __device__ void run(const Thread& thread) const {
    if (thread.number() >= count) return;
    const int64 row = length.quotient(thread.number()) * length.value;
    const int64 start = row + ((thread.number() - row) & -merged_length);
    const int64 end = smaller(start + merged_length, row + length.value);
    const Ranked own = from[thread.number()];
    int64 place = start;
    for (int64 first = start; first < end; first += run_length)
      place += entries_before(own, from + first, smaller(run_length, end - first));
    to[place] = own;
  }

  int64 count;
  Divisor length;
  int64 run_length;
  int64 merged_length;
  const Ranked* from;
  Ranked* to;
};

}  // namespace engine::cuda
